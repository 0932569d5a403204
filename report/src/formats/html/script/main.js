// Draws each part of the page from the state.

import { drawAnswer } from "./answers.js";
import { drawControls, setUpControls } from "./controls.js";
import { data } from "./data.js";
import { drawDetails } from "./details.js";
import { Graph } from "./graph.js";
import { currentState, watchState } from "./state.js";
import { drawTable } from "./table.js";
import { tabOf } from "./tabs.js";
import { Timeline } from "./timeline.js";
import { View } from "./view.js";
/** @import { State } from "./state.js" */

const flameGraph = new Graph();
const timeline = data.time && new Timeline(data.time);

/** @param {State} state */
function drawPage(state) {
  const view = new View(state), tab = tabOf(view);
  drawControls(view, tab);
  timeline?.draw(view);
  drawAnswer(view, tab.answer);
  drawTable(view, tab);
  drawDetails(view);
  // Last, since the others may bring a scroll bar that changes its width.
  flameGraph.draw(view);
}

const drawAgain = () => drawPage(currentState());
setUpControls(drawAgain);
watchState(drawPage);
addEventListener("resize", drawAgain);
