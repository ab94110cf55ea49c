// Waste, lifetimes and async tasks, from the overview into the heap view.

import assert from "node:assert/strict";
import { join } from "node:path";
import * as on from "../support.js";

function walked(name, source) {
  on.run("c++", "-g", "-std=c++20", "-pthread", join(on.ROOT, "crates", source), "-o", name);
  on.costscope("run", "--retainers", "-i", "off", "-o", `${name}.costscope`, "--", `./${name}`);
  return `${name}.costscope`;
}

export function suite(onPage) {
  const maze = on.recordedMaze();
  onPage(
    "lifetimes are those of heap --lifetimes",
    on.writePage(maze, "-o", "lifetimes.html"),
    "",
    async (page) => {
      await on.follow(page, /Short-lived blocks 500 churn/);
      const [row] = await on.rowsOf(page, "Lifetimes");
      assert.deepEqual(
        [row.Blocks, row["Short-lived"], row.Left, row.Bytes],
        on.lineOf(on.costscope("heap", maze, "--lifetimes"), /churn/).slice(0, 4),
      );
    },
  );

  const pantry = walked("pantry", "page/tests/programs/pantry.cpp");
  onPage("spare capacity leads to its holder", on.writePage(pantry), "", async (page) => {
    const [, spare] = /Spare capacity: (.*) is held/.exec(on.costscope("why", pantry));
    await on.follow(page, `Spare capacity ${spare}`);
    assert.ok((await page.locator("[aria-selected=true]").textContent()).includes(spare));
  });

  onPage(
    "own code has the figures of report --own, and keeps the place",
    on.writePage(pantry, "-o", "own-code.html"),
    "view=stacks&as=up&by=bytes",
    async (page) => {
      await on.search(page, "reserve", "Enter");
      await on.press(page, "Own code");
      assert.equal(await on.selectedName(page), "main");
      const facts = await on.factsOf(on.selectedFunction(page));
      const [, share] = on.lineOf(
        on.costscope("report", pantry, "--functions", "--own"),
        / {2}main /,
      );
      assert.equal(facts["Own bytes"], `1.0 MiB (${share}%)`);
      await on.press(page, "Overview");
      await on.follow(page, /Allocates most.* main/);
      assert.deepEqual(await on.factsOf(on.selectedFunction(page)), facts);
    },
  );

  const tasks = walked("coroutines", "costscope-cli/tests/programs/awaits/coroutines.cpp");
  onPage("async tasks are those of awaits", on.writePage(tasks), "", async (page) => {
    await page.getByRole("region", { name: "async tasks" }).getByRole("link").first().click();
    const rows = (await on.rowsOf(page, "Async tasks")).filter((row) => row.Tasks);
    const lines = on
      .costscope("awaits", tasks)
      .split("\n")
      .filter((it) => /^ *\d+ +[\d.]+ \S*B /.test(it));
    assert.ok(lines.length > 2);
    assert.deepEqual(
      rows.map((row) => [row.Tasks, row.Bytes, row.Retains, row.Where]),
      lines.map((line) => line.trim().split(/ {2,}/)),
    );
  });
}
