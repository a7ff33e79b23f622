// Convert an HTML answer to text. A DOMParser document is inert: it runs and loads nothing.

const BLOCKS = "blockquote, br, dd, div, dt, h1, h2, h3, h4, h5, h6, hr, li, p, pre, summary, td, th";
// Other angle brackets, as in `List<String>`, a sample of XML or Markdown code, are text.
const HTML_TAG = /<(br|hr|img)\b[^<>]*>|<\/(a|b|code|div|em|h\d|i|li|[ou]l|p|pre|span|strong|table)>/i;
const MARKDOWN_CODE = /```.*?```|`[^`\n]+`/gs;

/** Return `answer` without its HTML, if it has any. */
export function stripHtml(answer) {
  if (!HTML_TAG.test(answer.replace(MARKDOWN_CODE, ""))) return answer;
  const { body } = new DOMParser().parseFromString(answer, "text/html");
  for (const element of body.querySelectorAll("script, style")) element.remove();
  for (const element of body.querySelectorAll(BLOCKS)) {
    element.before("\n");
    element.after("\n");
  }
  return body.textContent.replaceAll("\xa0", " ").replace(/\n\s+/g, "\n").trim();
}
