// The reader keeps their place, and the keyboard keeps working.

import assert from "node:assert/strict";
import { join } from "node:path";
import * as on from "../support.js";

const [FLAME, DEEPEST] = ["Flame graph", "a_function_at_the_very_bottom"];
const focused = (page) => page.evaluate(() => document.activeElement.ariaLabel);
const choices = (page) =>
  Object.fromEntries(new URLSearchParams(new URL(page.url()).hash.slice(1)));
const shows = async (page, name) => (await on.textsOn(page, FLAME)).includes(name);
const table = (page, name) => page.getByRole("treegrid", { name, exact: true });
const heading = (page) =>
  page.getByRole("region", { name: "Selected band" }).locator("h2").textContent();

function stacks(onPage) {
  const path = on.writePage(on.recordedMaze(), "-o", "finding.html");
  onPage("a deep frame is in sight after a link, a reload and a search", path, "", async (page) => {
    await on.follow(page, /Hottest stack/);
    assert.ok(await shows(page, DEEPEST));
    await page.reload();
    assert.ok(await shows(page, DEEPEST));
    await on.press(page, "Show all");
    assert.ok(await shows(page, "main"));
    await on.search(page, DEEPEST, "Enter");
    assert.ok(await shows(page, DEEPEST));
  });

  onPage("Back undoes one search, drag or sort", path, "view=stacks", async (page) => {
    await page.mouse.click(...(await on.pointOf(page, FLAME, 0.1, 50)));
    const zoom = await on.stateOf(page, "zoom");
    await on.type(page, "/", "o", "d", "d");
    await on.back(page);
    assert.deepEqual([choices(page).zoom, choices(page).q], [zoom, undefined]);
    await on.drag(page, "Range of time", 0.1, 0.9, 30);
    await on.stateOf(page, "range");
    await on.back(page);
    assert.deepEqual([choices(page).zoom, choices(page).range], [zoom, undefined]);
    await on.press(page, "Bottom-up");
    await on.press(page, "Cost centre");
    await on.back(page);
    assert.deepEqual([choices(page).as, choices(page)["sort-bottom-up"]], ["up", undefined]);
  });

  onPage(
    "another measure keeps the zoomed function, or says why not",
    path,
    "view=stacks",
    async (page) => {
      await on.search(page, "scratch", "Enter");
      await on.press(page, "Bytes");
      assert.deepEqual(await on.textsOn(page, FLAME), ["MAIN", "main", "allocating", "scratch"]);
      await on.press(page, "Time");
      await on.search(page, "computing", "Enter");
      await on.press(page, "Bytes");
      assert.match(
        await page.locator(".notice:visible").textContent(),
        /^computing has none.* main/,
      );
    },
  );

  onPage(
    "another measure keeps what the keys zoomed to",
    path,
    "view=stacks&by=bytes&x=0.01_0.2",
    async (page) => {
      await on.press(page, "Entries");
      assert.match((await on.tipAt(page, FLAME, 0.02, 50)).title, /^large$/);
    },
  );

  onPage("the graph has the keyboard after a link, Esc and Close", path, "", async (page) => {
    await on.follow(page, /Hottest stack/);
    assert.equal(await focused(page), FLAME);
    await on.type(page, "/", "Escape");
    assert.equal(await focused(page), FLAME);
    await on.press(page, "Close");
    assert.equal(await focused(page), FLAME);
  });

  const diff = on.writePage(on.recordedMaze(), on.recordedMaze());
  onPage(
    "a diff's top-down table can be searched",
    diff,
    "view=diff&as=down&by=entries",
    async (page) => {
      await on.search(page, "small");
      const names = (await on.rowsOf(page, "Top-down")).map(
        (row) => row["Cost centre"].split(" ")[0],
      );
      assert.deepEqual(names.sort(), ["MAIN", "left", "main", "right", "small", "small"]);
    },
  );
}

function heap(onPage) {
  const path = on.writePage(on.recordedShop(), "-o", "finding-heap.html");
  onPage("another breakdown keeps the moment", path, "view=heap&heap-by=module", async (page) => {
    await on.canvas(page, "Heap over time").focus();
    await on.type(page, "End", "ArrowLeft", "ArrowLeft", "ArrowLeft");
    const before = await heading(page);
    await on.press(page, "Cost centre");
    assert.equal(await heading(page), before);
  });

  onPage("Esc and Show all clear a holder", path, "view=heap", async (page) => {
    for (const clear of [() => on.type(page, "Escape"), () => on.press(page, "Show all")]) {
      await table(page, "Holders").getByText("static orders").click();
      assert.equal(await table(page, "Holders").locator("[aria-selected=true]").count(), 1);
      await clear();
      assert.equal(await table(page, "Holders").locator("[aria-selected=true]").count(), 0);
    }
  });

  onPage("Enter acts in the heap's chart and tables", path, "view=heap", async (page) => {
    const enter = async (target) => {
      await target.focus();
      await on.type(page, "ArrowDown", "Enter");
    };
    for (const target of [on.canvas(page, "Heap over time"), table(page, "Bands")]) {
      await enter(target);
      assert.ok(choices(page)["heap-range"]);
      await on.type(page, "Escape");
    }
    await enter(table(page, "Holders"));
    assert.ok(await shows(page, "static orders"));
    await enter(table(page, "Allocating stacks"));
    assert.equal(await on.selectedName(page), "print_receipt");
  });
}

export function suite(onPage) {
  stacks(onPage);
  heap(onPage);
  const sort = on.writePage(
    join(on.ROOT, "crates/costscope-cli/tests/sim/sort.json"),
    "-o",
    "finding-sort.html",
  );
  onPage("scaling has a search, and Back undoes a choice of processors", sort, "", async (page) => {
    await on.press(page, "Scaling");
    await table(page, "Runs").getByRole("gridcell", { name: "4", exact: true }).click();
    await on.back(page);
    assert.deepEqual(choices(page), { view: "scaling" });
    await on.search(page, "main.c:12");
    assert.deepEqual(
      (await on.rowsOf(page, "Critical path")).map((row) => row.Site),
      ["read input main.c:12"],
    );
    assert.deepEqual(await on.rowsOf(page, "Locks"), []);
  });
}
