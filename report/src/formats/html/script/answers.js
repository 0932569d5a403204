// Draws the views that were laid out when the page was made. They are of the whole run.

import { byId, element, placeElement, redraw } from "./dom.js";
/** @import { Answer, AnswerSection } from "./data.js" */
/** @import { View } from "./view.js" */

/** @param {AnswerSection["rows"][number]} row */
function answerRow({ lines, numbers }) {
  const drawn = lines.map(([text, place], at) => (
    element("div", at === 0 ? "call indented" : "faint indented", `${text} `, ...(place ? [placeElement(place)] : []))
  ));
  return element("tr", "", element("td", "", ...drawn), ...numbers.map(text => element("td", "number", text)));
}

/** @param {AnswerSection} section */
function answerSection({ title, columns, rows, closing }) {
  const headings = columns.map((text, at) => element("th", at === 0 ? "" : "number", text));
  const table = element("table", "", element("thead", "", element("tr", "", ...headings)), element("tbody", "", ...rows.map(answerRow)));
  return [element("h3", "", title), ...(rows.length > 0 ? [table] : []), ...closing.map(text => element("p", "faint", text))];
}

/**
 * Shows an answer in the place of the table, or else the table.
 * @param {View} view
 * @param {Answer | undefined} answer
 */
export function drawAnswer(view, answer) {
  byId("listing").hidden = answer !== undefined;
  byId("answer").hidden = answer === undefined;
  if (!answer) return;
  redraw(byId("answer"), answer.sections.flatMap(answerSection));
  byId("caption").textContent = view.steps || view.search ? "This view is of the whole run, whatever is chosen." : "";
}
