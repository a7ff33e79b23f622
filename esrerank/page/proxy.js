// The page's requests. All of them go to the proxy's public paths, as any other UI's would.

import { stripHtml } from "./markup.js";

const PAGE_SIZE = 8;
const MAX_EXAMPLE_LENGTH = 200;
const { fields: configuredFields, clicks } = document.querySelector("main").dataset;
export const ARE_CLICKS_LOGGED = clicks !== undefined;
// Until `answer` has named an index's fields. The proxy's default title is `question` or `title`.
const DEFAULT_FIELDS = { title: [...JSON.parse(configuredFields), "title"], body: [] };

// Paraphrases for the sample FAQ, by their entry's id. Any other index offers its own questions.
const SAMPLE_QUERIES = new Map([
  ["pay-twice", "I was billed two times for my order"],
  ["ship-damaged", "the package came broken"],
  ["account-delete", "how do I close my account"],
]);

const ERROR_MESSAGES = {
  401: "The search engine requires a login",
  403: "This search is not allowed",
  502: "The proxy cannot reach the search engine",
  504: "The search engine did not answer in time",
};

/** Return `value`, of any JSON type, as text. */
function formatValue(value) {
  if (value === null || value === undefined) return "";
  return typeof value === "object" ? Object.values(value).map(formatValue).join("\n") : String(value);
}

/** Return the `value` of a body field as text. The proxy reads only its strings as HTML. */
function formatBody(value) {
  const formatItem = (item) => (typeof item === "string" ? stripHtml(item) : formatValue(item));
  return [value].flat().map(formatItem).join("\n");
}

/** POST `body` to `url`. Throws an Error whose message can be shown to the user. */
async function postJson(url, body, signal) {
  const start = performance.now();
  const headers = { "Content-Type": "application/json" };
  const response = await fetch(url, { method: "POST", headers, body: JSON.stringify(body), signal }).catch(() => {
    throw new Error("The proxy cannot be reached. Check that it is running, and search again.");
  });
  const json = await response.json().catch(() => null);
  if (!response.ok || !json) {
    const message = ERROR_MESSAGES[response.status] ?? `The search failed, with status ${response.status}`;
    const reason = formatValue(json?.error?.root_cause?.[0]?.reason ?? json?.error?.reason ?? json?.error);
    throw new Error(reason ? `${message}: ${reason}` : `${message}.`);
  }
  return { json, elapsedMs: performance.now() - start, outcome: response.headers.get("X-Esrerank") };
}

/** Return the value of the field `path`, which may be dotted, in `source`. */
function getFieldValue(source, path) {
  if (Array.isArray(source)) return source.flatMap((item) => getFieldValue(item, path) ?? []);
  const [first, ...rest] = path.split(".");
  return source?.[path] ?? (rest.length ? getFieldValue(source?.[first], rest.join(".")) : undefined);
}

/** An `answer` that is not a text field is not searched, but is still displayed. */
function selectDisplayedFields({ body }) {
  return body.length ? body : ["answer"];
}

function createEntry(id, values, fields) {
  const titles = fields.title.map((name) => formatValue([getFieldValue(values, name)].flat()[0]));
  const bodies = selectDisplayedFields(fields).map((name) => formatBody(getFieldValue(values, name)));
  return { id, question: titles.find(Boolean) ?? id, answer: bodies.filter(Boolean).join("\n\n") };
}

async function fetchEntries(index, mode, body, fields, signal) {
  const url = `../${encodeURIComponent(index)}/_search?esrerank=${mode}`;
  const returnedFields = { _source: selectDisplayedFields(fields), fields: fields.title };
  const { json, elapsedMs, outcome } = await postJson(url, { ...body, ...returnedFields }, signal);
  const entries = json.hits.hits.map((hit) => ({
    ...createEntry(hit._id, { ...hit._source, ...hit.fields }, fields),
    explanation: hit._esrerank,
  }));
  return { entries, elapsedMs, outcome };
}

/** Search the title and body `fields` of `index` for `q`. `mode` is "off" or "explain". */
export function fetchRanking({ q, index }, fields, mode, signal) {
  const searchedFields = [...fields.title.map((name) => `${name}^2`), ...fields.body];
  const query = { multi_match: { query: q, fields: searchedFields, lenient: true } };
  return fetchEntries(index, mode, { query, size: PAGE_SIZE }, fields, signal);
}

/** Return the verdict on `search`, its best entry, and the title and body fields of the search's index. */
export async function fetchAnswer(search, signal) {
  const { json } = await postJson("answer", { ...search, size: 1 }, signal);
  const best = json.answer ?? json.runners_up[0];
  const { verdict, confidence, passage, fields } = json;
  return { verdict, confidence, passage, fields, entry: best && createEntry(best.id, best.source, fields) };
}

/** Return a few example queries for `index`. */
export async function fetchExamples(index, signal) {
  const sampleEntries = { ids: { values: [...SAMPLE_QUERIES.keys()] } };
  const query = { bool: { must: { match_all: {} }, should: sampleEntries } };
  const { entries } = await fetchEntries(index, "off", { query, size: SAMPLE_QUERIES.size }, DEFAULT_FIELDS, signal);
  return entries.map(({ id, question }) => SAMPLE_QUERIES.get(id) ?? question.slice(0, MAX_EXAMPLE_LENGTH));
}

/** Report that the user opened or confirmed the entry `id`, if the proxy logs clicks. */
export function reportClick({ q, index }, id) {
  if (!ARE_CLICKS_LOGGED) return;
  sessionStorage.esrerank ??= crypto.getRandomValues(new Uint32Array(2)).join("");
  navigator.sendBeacon("click", JSON.stringify({ query: q, id, index, session: sessionStorage.esrerank }));
}
