// Render the `_esrerank` object of each hit: a bar for each feature group, and the best passage.

const GROUP_LABELS = {
  title: "Meaning of the question",
  passages: "Meaning of the answer",
  terms: "Shared words",
  codes: "Numbers and codes",
  bm25: "BM25 score",
  boost: "The site's boost",
};
const MIN_VISIBLE_CONTRIBUTION = 0.005; // less rounds to 0.00
const MIN_BAR_SCALE = 0.25; // so that a near tie has short bars

/** Return an element, or null, for each of `explanations`. All bars have the same scale. */
export function createExplanationElements(explanations) {
  const rowsByHit = explanations.map((explanation) => listRows(explanation?.contributions ?? {}));
  const magnitudes = rowsByHit.flat().map(([, value]) => Math.abs(value));
  const scale = Math.max(MIN_BAR_SCALE, ...magnitudes);
  return explanations.map((explanation, index) => {
    if (!explanation?.contributions) return null;
    const table = document.createElement("table");
    table.append(...rowsByHit[index].map(([label, value]) => createRow(label, value, scale)));
    const passage = document.createElement("p");
    passage.textContent = explanation.passage ? `Best passage: ${explanation.passage}` : "";
    const element = Object.assign(document.createElement("div"), { className: "explanation" });
    element.append(table, passage);
    return element;
  });
}

/** Return the label and the value of each group that had an effect, and then their total. */
function listRows(contributions) {
  const rows = Object.entries(contributions).map(([group, value]) => [GROUP_LABELS[group] ?? group, value]);
  const total = rows.reduce((sum, [, value]) => sum + value, 0);
  return [...rows.filter(([, value]) => Math.abs(value) >= MIN_VISIBLE_CONTRIBUTION), ["Total", total]];
}

function createRow(label, value, scale) {
  const row = document.querySelector("#contribution").content.cloneNode(true);
  row.querySelector("th").textContent = label;
  row.querySelector(".value").textContent = `${value < 0 ? "−" : "+"}${Math.abs(value).toFixed(2)}`;
  const bar = row.querySelector(".bar span");
  bar.className = value < 0 ? "down" : "up";
  bar.style.width = `${(50 * Math.abs(value)) / scale}%`;
  return row;
}
