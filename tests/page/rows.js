// Reads the rows of the page and of the text report into one form.

import { stackspy } from "./browser.js";

const tidy = line => line.replace(/[█▏▎▍▌▋▊▉]|(?<=^| )\*/g, "").replace(/\s+/g, " ").trim();

/**
 * The report's tables. A site's row gets the frame from the line beneath it. `callers` has each row's
 * `for` line, and `from` the places of its other callers.
 */
export function textTables(parts) {
  const blocks = stackspy([...parts, "--limit=all"]).split("\n\n").map(block => block.trimEnd().split("\n"));
  const isRule = line => line.startsWith("─");
  return blocks.map(block => {
    const [title] = block, lines = block.some(isRule) ? block.slice(block.findIndex(isRule) + 1) : [];
    const found = lines.join("\n").split(/\n(?! )/).filter(row => row && !row.startsWith("Idle threads"));
    const rows = found.map(row => {
      const [line] = row.split("\n"), site = row.match(/^ {4}in (.*)/m)?.[1];
      return tidy(site ? line.replace(/ {2}/, () => ` ${site} `) : line);
    });
    const callers = found.map(row => tidy(row.match(/^ +for (.*)/m)?.[1] ?? ""));
    const from = found.map(row => [...row.matchAll(/^ +from \S+ +(\S+)/gm)].map(([, place]) => place));
    return { title, metric: title.split(/ in |:/)[0], rows, callers, from };
  });
}

/** The table that the page shows, in the form of one of `textTables`. */
export async function pageTable(tab) {
  while (await tab.$("#more:not([hidden])")) await tab.click("#more");
  const found = await tab.$$eval("#rows tr", all => all.map(row => {
    const partOf = selector => row.querySelector(selector)?.textContent;
    const share = partOf(".for")?.match(/ \((about |at least )?[\d.]+%.*?\)/)?.[0];
    const numbers = [...row.querySelectorAll(".number")].map(cell => cell.textContent);
    return {
      row: [partOf(".call"), row.querySelector(".name button")?.title, partOf(".place"), ...numbers].join(" "),
      caller: [row.querySelector(".for button")?.title, partOf(".for .at"), share].join(" "),
      from: [...row.querySelectorAll(".from .at")].map(place => place.textContent),
    };
  }));
  return { rows: found.map(it => tidy(it.row)), callers: found.map(it => tidy(it.caller)), from: found.map(it => it.from) };
}

export async function pageRows(tab) {
  return (await pageTable(tab)).rows;
}
