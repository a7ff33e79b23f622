// Store the search in the URL, with one history entry for each question and not for each key.

const READING_TIME_MS = 2000;

// The question in the URL while it is being typed. It is null once submitted, or loaded from a URL.
let draft = null;

/** Return the search in the URL, with `defaultIndex` if the URL names no index. */
export function readSearchFromUrl(defaultIndex) {
  const params = new URLSearchParams(location.search);
  return { q: (params.get("q") ?? "").trim(), index: params.get("index") || defaultIndex };
}

/** Write `search` to the URL, which holds `previous`. `isSubmitted` ends the draft. */
export function writeSearchToUrl(search, previous, isSubmitted) {
  const isUnchanged = search.index === previous.index && search.q === previous.q;
  const isDeletion = search.q.length < previous.q.length;
  const isSameQuestion = draft && search.index === previous.index && continuesDraft(previous.q, search.q);
  const params = new URLSearchParams(Object.entries(search).filter(([, value]) => value));
  history[isUnchanged || isSameQuestion ? "replaceState" : "pushState"](null, "", `?${params}`);
  if (isSubmitted) draft = null;
  else if (!isUnchanged) draft = { editedAt: Date.now(), isDeletion };
}

export function discardDraft() {
  draft = null;
}

/** Return whether the change from `before` to `after` belongs to the question being typed. */
function continuesDraft(before, after) {
  // A user who stops typing, reads the results and then starts to erase has finished a question.
  const hasReadResults = !draft.isDeletion && Date.now() - draft.editedAt >= READING_TIME_MS;
  if (hasReadResults && after.length < before.length) return false;
  const prefixLength = countCommonPrefix([...before], [...after]);
  const suffixLength = countCommonPrefix([...before].reverse(), [...after].reverse());
  return 2 * (prefixLength + suffixLength) >= Math.min(before.length, after.length);
}

function countCommonPrefix(left, right) {
  const index = left.findIndex((character, position) => character !== right[position]);
  return index === -1 ? left.length : index;
}
