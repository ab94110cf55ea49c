// Runs costscope in a folder of its own, and opens its pages in Chromium, or in Firefox.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { chromium, firefox } from "playwright-core";

export const ROOT = fileURLToPath(new URL("../../..", import.meta.url));
const TARGET = process.env.CARGO_TARGET_DIR ?? "target";
export const COSTSCOPE = resolve(ROOT, process.env.COSTSCOPE ?? `${TARGET}/debug/costscope`);
export const MARKUP = '</script><img src=x onerror=alert(1)> & "';

export const folder = mkdtempSync(join(tmpdir(), "costscope-page-"));
process.on("exit", () => rmSync(folder, { recursive: true }));

export const run = (program, ...words) =>
  execFileSync(program, words, {
    cwd: folder,
    encoding: "utf8",
    stdio: "pipe",
    maxBuffer: 1 << 30,
  });
export const costscope = (...words) => run(COSTSCOPE, ...words);

export function buildShop(output, ...flags) {
  const [header, source] = ["costscope/include", "page/tests/programs/shop.c"].map((it) =>
    join(ROOT, "crates", it),
  );
  run("cc", "-O2", "-g", "-pthread", `-I${header}`, source, "-o", output, ...flags);
  return `./${output}`;
}

const once = (make) => {
  let made;
  return () => (made ??= make());
};

/** The name of a recording of the shop, with retainers. */
export const recordedShop = once(() => {
  costscope(
    "run",
    "--retainers",
    "-i",
    "0.03",
    "-o",
    "shop.costscope",
    "--",
    buildShop("shop"),
    MARKUP,
  );
  return "shop.costscope";
});

export const MAZE = join(ROOT, "crates/page/tests/programs/maze.c");

/** The name of a recording of the maze, with its heap. */
export const recordedMaze = once(() => {
  run("cc", "-O1", "-g", "-pthread", MAZE, "-o", "maze");
  costscope("run", "--heap", "-o", "maze.costscope", "--", "./maze", "10");
  return "maze.costscope";
});

export const writePage = (...words) => costscope("view", "--no-open", ...words).trim();

export const IS_FIREFOX = Boolean(process.env.FIREFOX);

/** A stock Firefox cannot be told to emulate media, so `launch` gives it a preference instead. */
export const WINDOW = { viewport: { width: 1400, height: 900 }, colorScheme: null };

const located = (program) => run("sh", "-c", 'command -v "$0"', program).trim();

/** The channel makes Playwright use WebDriver BiDi, which needs no patched Firefox. */
export const launch = () =>
  IS_FIREFOX
    ? firefox.launch({
        channel: "moz-firefox",
        executablePath: located(process.env.FIREFOX),
        firefoxUserPrefs: { "ui.prefersReducedMotion": 1, "ui.systemUsesDarkTheme": 0 },
      })
    : chromium.launch({ executablePath: located(process.env.CHROMIUM ?? "chromium") });

/** Waits until the view is built and drawn. */
export async function settle(page) {
  await page.waitForFunction(() => document.querySelector("main")?.ariaBusy === "false");
  await page.evaluate(
    () => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done))),
  );
}

/** The text of each cell of a table's rows, by the title of its column. A bar gives amount and share. */
export async function rowsOf(page, label) {
  await settle(page);
  return page.getByRole("treegrid", { name: label, exact: true }).evaluate((table) => {
    const text = (cell) => cell.innerText.replaceAll(/\s+/g, " ").trim();
    const [head, ...rows] = [...table.querySelectorAll("[role=row]")].map((row) =>
      [...row.children].map(text),
    );
    return rows.map((cells) => Object.fromEntries(cells.map((cell, at) => [head[at], cell])));
  });
}

/** The terms of the description lists inside an element. */
export const factsOf = (locator) =>
  locator.evaluate((element) =>
    Object.fromEntries(
      [...element.querySelectorAll("dt")].map((it) => [it.textContent, it.nextSibling.textContent]),
    ),
  );

export const canvas = (page, name) => page.getByRole("application", { name, exact: true });

/** A point of a canvas: a share of its width, and pixels from its top or, if negative, its bottom. */
export async function pointOf(page, name, across, down) {
  await settle(page);
  const { x, y, width, height } = await canvas(page, name).boundingBox();
  return [x + across * width, y + (down < 0 ? height + down : down)];
}

export async function tipAt(page, name, across, down) {
  await page.mouse.move(...(await pointOf(page, name, across, down)));
  const tip = page.getByRole("tooltip");
  return { title: await tip.locator("strong").textContent(), ...(await factsOf(tip)) };
}

export async function drag(page, name, from, to, down) {
  await page.mouse.move(...(await pointOf(page, name, from, down)));
  await page.mouse.down();
  await page.mouse.move(...(await pointOf(page, name, to, down)), { steps: 3 });
  await page.mouse.up();
}

export async function press(page, name) {
  await page.getByRole("button", { name, exact: true }).first().click();
  await settle(page);
}

export async function follow(page, name) {
  await page.getByRole("link", { name }).click();
  await settle(page);
}

/** The value of a key in the URL, once that has it. */
export async function stateOf(page, key) {
  const value = (key) => new URLSearchParams(location.hash.slice(1)).get(key);
  return (await page.waitForFunction(value, key)).jsonValue();
}

/** The cells of the first line of a text report that matches. */
export function lineOf(report, pattern) {
  const line = report.split("\n").find((it) => pattern.test(it));
  assert.ok(line, `no ${pattern} in:\n${report}`);
  return line.trim().replaceAll(" us", " µs").split(/ {2,}/);
}

/** The sum over the stacks that match, in the folded export. */
export function folded(file, by, pattern, ...options) {
  const lines = costscope("export", file, "--to", "folded", "--by", by, ...options)
    .trim()
    .split("\n");
  const rows = lines.map((line) => /^(.*) (\d+)$/.exec(line));
  return rows.filter((row) => pattern.test(row[1])).reduce((sum, row) => sum + Number(row[2]), 0);
}

/** The number that a text starts with. */
export const numberIn = (text) => parseFloat(text.replaceAll(",", ""));

export const rowWith = (rows, column, start) => {
  const row = rows.find((it) => it[column].startsWith(start));
  assert.ok(row, `no ${start} in ${JSON.stringify(rows)}`);
  return row;
};

export const totalsOf = (page) => factsOf(page.locator(".totals:visible"));

export async function choose(page, menu, start) {
  const select = page.getByRole("combobox", { name: menu });
  const labels = await select.locator("option").allTextContents();
  await select.selectOption({ label: labels.findLast((it) => it.startsWith(start)) });
  await settle(page);
}

export async function type(page, ...keys) {
  for (const key of keys) await page.keyboard.press(key);
  await settle(page);
}

/** The red, green and blue at a point of a canvas, which is given as for `pointOf`. */
export async function colourAt(page, name, across, down) {
  await settle(page);
  const read = (it, [x, y]) => {
    const pen = new OffscreenCanvas(1, 1).getContext("2d");
    pen.drawImage(it, -Math.round(x * it.width), y < 0 ? -it.height - y : -y);
    return [...pen.getImageData(0, 0, 1, 1).data.slice(0, 3)];
  };
  return canvas(page, name).evaluate(read, [across, down]);
}

/** The peak, final size and growth of each band of `costscope heap`, as the page's table has them. */
export async function assertBands(page, report, column) {
  const lines = report
    .split(/\n +peak .*growth.*\n/)[1]
    .trim()
    .split("\n");
  const expected = lines.map((line) => line.replace("-", "−").match(/[+−]?[\d.,]+ (B|[KMG]iB)/g));
  const rows = await rowsOf(page, "Bands");
  assert.ok(rows.length > 0 && column in rows[0]);
  assert.deepEqual(
    rows.map((row) => [row.Peak, row.Final, row.Growth]),
    expected.slice(0, rows.length),
  );
}

/** A row of the bottom-up table, as the first columns of `report --functions`. */
export function functionCells(row) {
  const shareOf = (column) => /([\d.]+)%/.exec(row[column])?.[1] ?? "0.0";
  return [...["Own time", "Own bytes", "Time", "Bytes"].map(shareOf), row.Entries];
}

export const selectedFunction = (page) => page.getByRole("region", { name: "Selected function" });
export const selectedName = (page) => selectedFunction(page).locator("h2 code").textContent();

export async function search(page, query, ...keys) {
  await page.getByRole("searchbox").fill(query);
  await type(page, ...keys);
}

export async function back(page) {
  await page.evaluate(
    () =>
      new Promise((done) => (addEventListener("popstate", done, { once: true }), history.back())),
  );
  await settle(page);
}

/** The texts that a canvas draws in its next paint, of those that lie within it. */
export async function textsOn(page, name) {
  await settle(page);
  return canvas(page, name).evaluate(async (it) => {
    const [pen, texts] = [it.getContext("2d"), []];
    pen.fillText = (text, _, y) => y > 0 && y < it.clientHeight && texts.push(text);
    it.parentElement.dispatchEvent(new Event("scroll"));
    await new Promise(requestAnimationFrame);
    delete pen.fillText;
    it.parentElement.dispatchEvent(new Event("scroll"));
    return texts;
  });
}
