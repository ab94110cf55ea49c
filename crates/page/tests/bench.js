// The size and speed of large pages. See docs/performance.md.

import { statSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import {
  canvas,
  COSTSCOPE,
  costscope,
  launch,
  pointOf,
  ROOT,
  run,
  settle,
  WINDOW,
  writePage,
} from "./support.js";

const ROUNDS = 5;
const FRAMES = 120;
const program = (name) => join(ROOT, "crates/workloads/programs", name);

function spread(figures, digits) {
  const sorted = figures.toSorted((a, b) => a - b).map((it) => it.toFixed(digits));
  return `${sorted[sorted.length >> 1]} (${sorted[0]} to ${sorted.at(-1)})`;
}

async function secondsOf(action) {
  const start = performance.now();
  await action();
  return (performance.now() - start) / 1000;
}

/** Turns the wheel in and out again, once a frame, and gives the milliseconds of each. */
async function zoomFrames(page, chart) {
  const [clientX, clientY] = await pointOf(page, chart, 0.3, 100);
  const zoom = async (target, { clientX, clientY, count }) => {
    const times = [await new Promise(requestAnimationFrame)];
    for (let frame = 0; frame < count; frame++) {
      const deltaY = frame < count / 2 ? -15 : 15;
      target.dispatchEvent(new WheelEvent("wheel", { ctrlKey: true, deltaY, clientX, clientY }));
      times.push(await new Promise(requestAnimationFrame));
    }
    return times.slice(1).map((time, at) => time - times[at]);
  };
  return canvas(page, chart).evaluate(zoom, { clientX, clientY, count: FRAMES });
}

async function measure(browser, title, recording, view, chart) {
  let path;
  const writing = await secondsOf(() => (path = writePage(recording)));
  const [opening, frames] = [{ overview: [], [view]: [] }, []];
  for (let round = 0; round < ROUNDS; round++) {
    for (const first of Object.keys(opening)) {
      const page = await browser.newPage(WINDOW);
      const open = () => page.goto(`${pathToFileURL(path)}#view=${first}`).then(() => settle(page));
      opening[first].push(await secondsOf(open));
      if (first === view) {
        frames.push(...(await zoomFrames(page, chart)));
        await page.waitForURL(/&(x|window)=/);
      }
      await page.close();
    }
  }
  frames.sort((a, b) => a - b);
  console.log(`${title}
  written in ${writing.toFixed(1)} s, ${(statSync(path).size / 1e6).toFixed(1)} MB
  seconds to the overview: ${spread(opening.overview, 2)}
  seconds to the ${chart.toLowerCase()}: ${spread(opening[view], 2)}
  milliseconds a frame while zooming: ${spread(frames, 0)}, 95% within ${frames[Math.floor(0.95 * frames.length)].toFixed(0)}`);
}

const browser = await launch();
costscope("run", "-o", "compile", "--", "c++", "-O2", "-std=c++17", "-c", program("ledger.cpp"));
const count = `"$0" export compile --to folded --by entries | wc -l`;
const stacks = run("sh", "-c", count, COSTSCOPE).trim();
await measure(browser, `g++, ${stacks} stacks`, "compile", "stacks", "Flame graph");

run("cc", "-O2", "-pthread", "-finstrument-functions", program("sorters.c"), "-o", "sorters");
costscope("trace", "-o", "trace", "--", "./sorters");
await measure(browser, "A trace", "trace", "timeline", "Timeline");
await browser.close();
