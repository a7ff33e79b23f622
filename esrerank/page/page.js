// Documents and questions are only ever set as text, never as HTML.

import { createExplanationElements } from "./explanation.js";
import { discardDraft, readSearchFromUrl, writeSearchToUrl } from "./history.js";
import { ARE_CLICKS_LOGGED, fetchAnswer, fetchExamples, fetchRanking, reportClick } from "./proxy.js";

const DEBOUNCE_MS = 200;

const SKIP_REASONS = {
  "skipped:unknown-words": "The model knows none of these words",
  "skipped:no-document-text": "These entries have no text in the fields that the proxy reads",
  "skipped:long-text": "The question is too long for the model",
};

const $ = (selector, parent = document) => parent.querySelector(selector);
const form = $("form");
const verdictPanel = $("#verdict");
const answerElement = $(".answer", verdictPanel);
const expandButton = $("#expand");
const confirmButton = $("#confirm");
const configuredIndices = [...form.index].map((option) => option.value);
let abortController, debounceTimer;
let wholeAnswer = "";
let reportConfirmation; // reports a click on the entry in the verdict panel
let isRepeatable = true; // whether submitting the search in the URL sends it again

function createHitElement(entry) {
  const element = $("#hit").content.cloneNode(true);
  $(".question", element).textContent = entry.question;
  $(".answer", element).textContent = entry.answer || "This entry has no answer text.";
  return element;
}

/** Return a label and a CSS class for how re-ranking moved a hit to `rank`. */
function describeRankChange({ id, explanation }, rank, bm25Entries) {
  const bm25Rank = bm25Entries.findIndex((entry) => entry.id === id) + 1 || explanation.bm25_rank;
  if (!bm25Rank) return explanation.bm25_score === null ? ["BM25 missed this", "dense-only"] : ["far up", "up"];
  if (bm25Rank === rank) return ["", "same"];
  return bm25Rank > rank ? [`up ${bm25Rank - rank}`, "up"] : [`down ${rank - bm25Rank}`, "down"];
}

function renderRanking(section, { entries, elapsedMs }, search, note, bm25Entries) {
  const explanationElements = createExplanationElements(entries.map((entry) => entry.explanation));
  const elements = entries.map((entry, index) => {
    const element = createHitElement(entry);
    const details = $("details", element);
    details.addEventListener("toggle", () => details.open && reportClick(search, entry.id));
    if (entry.explanation) {
      const [label, className] = describeRankChange(entry, index + 1, bm25Entries);
      const { similarity } = entry.explanation;
      $(".rank-change", element).textContent = label;
      $(".rank-change", element).classList.add(className);
      if (similarity) $(".similarity", element).textContent = `similarity ${similarity.toFixed(2)}`;
    }
    // It is outside `details`, so that reading it is not reported as a click.
    if (explanationElements[index]) details.after(explanationElements[index]);
    return element;
  });
  $("small", section).textContent = `${elapsedMs.toFixed(0)} ms`;
  $("p", section).textContent = entries.length ? note : "No hits.";
  $("ol", section).replaceChildren(...elements);
}

function renderVerdict({ verdict, entry, confidence, passage }, search) {
  if (verdict === "none") return renderStatus("No good answer.");
  // A long answer is clamped, which would hide a passage that is not at its start.
  const isPassageFirst = !passage || entry.answer.trimStart().startsWith(passage);
  const texts = { text: entry.answer, excerpt: isPassageFirst ? "" : passage };
  if (verdict === "answer") {
    const percent = Math.round(100 * confidence);
    renderStatus(`Best answer: ${entry.question} (confidence ${percent}%)`, "answer-found", texts);
  } else {
    const note = "This is the closest entry, but it may answer a different question.";
    renderStatus(`Suggestion: ${entry.question}`, "suggestion", { ...texts, note });
  }
  // The panel already shows the text, so the user has no reason to open the entry in a list.
  reportConfirmation = () => reportClick(search, entry.id);
  confirmButton.hidden = !ARE_CLICKS_LOGGED;
}

function renderStatus(status, className = "", { text = "", excerpt = "", note = "" } = {}) {
  verdictPanel.hidden = !status;
  verdictPanel.className = className;
  $("[role=status]", verdictPanel).textContent = status;
  $(".note", verdictPanel).textContent = note;
  confirmButton.hidden = $("#confirmed").hidden = true;
  wholeAnswer = text;
  answerElement.textContent = text;
  answerElement.classList.add("clamped");
  if (excerpt && isOverflowing(answerElement)) answerElement.textContent = excerpt;
  updateExpandButton();
}

function isOverflowing({ scrollHeight, clientHeight }) {
  return scrollHeight > clientHeight + 1;
}

function updateExpandButton() {
  const isWhole = answerElement.textContent === wholeAnswer && !isOverflowing(answerElement);
  expandButton.hidden = isWhole;
}

async function loadExamples(index, signal) {
  const buttons = (await fetchExamples(index, signal)).map((textContent) => {
    const button = Object.assign(document.createElement("button"), { textContent, className: "plain" });
    button.addEventListener("click", () => {
      form.q.value = textContent;
      form.q.focus();
      form.requestSubmit();
    });
    return button;
  });
  signal.throwIfAborted();
  $("#examples > :last-child").replaceChildren(...buttons);
  $("#examples").hidden = !buttons.length;
}

async function loadResults(search, signal) {
  // Sequential, so that the times compare: the first request warms the engine for both searches.
  const answer = await fetchAnswer(search, signal);
  const bm25 = await fetchRanking(search, answer.fields, "off", signal);
  const reranked = await fetchRanking(search, answer.fields, "explain", signal);
  signal.throwIfAborted();
  const skipReason = SKIP_REASONS[reranked.outcome] ?? "The proxy could not re-rank this search";
  const note = reranked.outcome === "reranked" ? "" : `${skipReason}, so this is BM25's order.`;
  renderVerdict(answer, search);
  renderRanking($("#reranked"), reranked, search, note, bm25.entries);
  renderRanking($("#bm25"), bm25, search, "");
  $("#reranked label").hidden = !reranked.entries.some((entry) => entry.explanation);
  $("#legend").hidden = !reranked.entries.length && !bm25.entries.length;
  $("#rankings").hidden = false;
  $("#examples").hidden = true;
}

async function runSearch(search) {
  abortController?.abort();
  abortController = new AbortController();
  const { signal } = abortController;
  document.title = search.q ? `${search.q} - esrerank` : "esrerank";
  $("main").ariaBusy = "true";
  try {
    if (search.q) {
      await loadResults(search, signal);
    } else {
      renderStatus("");
      $("#rankings").hidden = true;
      await loadExamples(search.index, signal);
    }
  } catch (error) {
    if (signal.aborted) return;
    isRepeatable = true;
    $("#rankings").hidden = $("#examples").hidden = true;
    renderStatus(error.message, "error");
  }
  $("main").ariaBusy = "false";
}

function handleFormChange({ isSubmitted }) {
  clearTimeout(debounceTimer);
  const previous = readSearchFromUrl(configuredIndices[0]);
  const search = { q: form.q.value.trim(), index: form.index.value };
  const isChanged = search.q !== previous.q || search.index !== previous.index;
  writeSearchToUrl(search, previous, isSubmitted);
  // Enter after typing must not send the search again, or the log would count the question twice.
  const shouldSend = isChanged || (isSubmitted && isRepeatable);
  if (isChanged || isSubmitted) isRepeatable = isSubmitted;
  if (shouldSend) runSearch(search);
}

function restoreSearchFromUrl() {
  const search = readSearchFromUrl(configuredIndices[0]);
  clearTimeout(debounceTimer);
  discardDraft();
  // The URL may name an index that matches a configured pattern. The proxy rejects any other.
  const indices = [...new Set([...configuredIndices, search.index])];
  form.index.replaceChildren(...indices.map((index) => new Option(index)));
  form.index.value = search.index;
  form.index.hidden = indices.length === 1;
  form.q.value = search.q;
  isRepeatable = true;
  runSearch(search);
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  handleFormChange({ isSubmitted: true });
});
form.index.addEventListener("change", () => handleFormChange({ isSubmitted: true }));
form.q.addEventListener("input", () => {
  clearTimeout(debounceTimer);
  debounceTimer = setTimeout(handleFormChange, DEBOUNCE_MS, { isSubmitted: false });
});
confirmButton.addEventListener("click", () => {
  reportConfirmation();
  confirmButton.hidden = true;
  $("#confirmed").hidden = false;
  $("#confirmed").focus();
});
expandButton.addEventListener("click", () => {
  answerElement.textContent = wholeAnswer;
  answerElement.classList.remove("clamped");
  updateExpandButton();
});
addEventListener("resize", updateExpandButton);
addEventListener("popstate", restoreSearchFromUrl);
restoreSearchFromUrl();
