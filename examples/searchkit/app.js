import instantsearch from "instantsearch.js";
import { configure, hits, pagination, refinementList, searchBox } from "instantsearch.js/es/widgets";
import Searchkit from "searchkit";

const host = "http://127.0.0.1:8000"; // the proxy, in place of the engine's port 9200
const index = "faq";
const RETRY_DELAY_MS = 3000;

const searchkit = new Searchkit({
  connection: { host },
  search_settings: {
    search_attributes: [{ field: "question", weight: 3 }, "answer"],
    result_attributes: ["question", "answer"],
    highlight_attributes: ["question"],
    facet_attributes: [{ attribute: "category", field: "category", type: "string" }],
  },
});

// @searchkit/instantsearch-client would cache a failure as an empty result, so it is not used.
const searchClient = { search: (requests) => searchkit.handleInstantSearchRequests(requests) };

// With routing, the URL stores the search, so that a reload or a link restores it.
const search = instantsearch({ indexName: index, searchClient, routing: true });

const errorMessage = document.querySelector("#error");
let retryTimer;
search.on("error", () => {
  errorMessage.hidden = false;
  clearTimeout(retryTimer);
  // InstantSearch is about to revert to the last state that succeeded.
  const failedState = search.getUiState();
  retryTimer = setTimeout(() => search.setUiState(failedState), RETRY_DELAY_MS);
});
search.on("render", () => {
  if (search.status !== "idle") return;
  errorMessage.hidden = true;
  clearTimeout(retryTimer);
});

// This is optional. It lets `esrerank learn` see which entry a search led to.
function reportClick(id) {
  const { query } = search.getUiState()[index];
  if (!query) return;
  sessionStorage.session ??= crypto.getRandomValues(new Uint32Array(2)).join("");
  const click = { query, id, index, session: sessionStorage.session };
  navigator.sendBeacon(`${host}/_esrerank/click`, JSON.stringify(click));
}

const renderHit = (hit, { html, components }) => html`
  <details onToggle=${(event) => event.target.open && reportClick(hit.objectID)}>
    <summary>${components.Highlight({ hit, attribute: "question" })}</summary>
    <p>${hit.answer}</p>
  </details>
`;

search
  .addWidgets([
    configure({ hitsPerPage: 5 }),
    searchBox({ container: "#box", autofocus: true }),
    refinementList({ container: "#category", attribute: "category" }),
    hits({ container: "#hits", templates: { item: renderHit } }),
    pagination({ container: "#pages" }),
  ])
  .start();
