import assert from "node:assert/strict";
import { join } from "node:path";
import * as on from "../support.js";

/** @param {string} text A duration such as `300 ms` or `1.2 s`. */
const msIn = (text) => on.numberIn(text) * (/\d s/.test(text) ? 1000 : 1);

const assertNear = (found, expected, share) =>
  assert.ok(Math.abs(found / expected - 1) < share, `${found} is not near ${expected}`);

export function suite(onPage) {
  on.run("cc", "-g", join(on.ROOT, "crates/page/tests/programs/naps.c"), "-o", "naps");
  const [short, long] = ["300", "900"].map((ms) => {
    on.costscope("run", "-o", `naps-${ms}.costscope`, "--", "./naps", ms);
    return `naps-${ms}.costscope`;
  });
  const exported = (by, pattern) => on.folded(long, by, pattern) / 1000;

  for (const limit of ["1000", "2"]) {
    const path = on.writePage(long, "--max-stacks", limit, "-o", `naps-${limit}.html`);
    onPage(`${limit} stacks can be weighed by waits`, path, "view=stacks&as=up", async (page) => {
      const amount = async (name, column) =>
        msIn(on.rowWith(await on.rowsOf(page, "Bottom-up"), "Cost centre", name)[column]);
      await on.press(page, "Waits");
      assertNear(await amount("back_off", "Waits"), 900, 0.2);
      assertNear(await amount("retry", "Waits"), exported("wait", /;retry/), 0.01);
      await on.press(page, "Wall time");
      assertNear(await amount("main", "Wall time"), exported("wall", /;main/), 0.01);
    });
  }

  const maze = on.recordedMaze();
  onPage(
    "a wait has its reason, and leads to who held the lock",
    on.writePage(maze),
    "",
    async (page) => {
      const { waits } = JSON.parse(on.costscope("report", maze, "--waits", "--json"));
      await page
        .getByRole("region", { name: "Waits" })
        .getByRole("link", { name: /knock ?lock/ })
        .click();
      await on.settle(page);
      const fact = (await on.factsOf(on.selectedFunction(page)))["Wait: lock"];
      assertNear(msIn(fact), 1000 * waits.find((it) => it.reason === "lock").wait_s, 0.01);
      await on.follow(page, "occupy");
      assert.equal(await on.selectedName(page), "occupy");
    },
  );

  const both = on.writePage(short, long, "-o", "naps.html");
  onPage("a diff has the wait that grew", both, "view=diff&as=functions", async (page) => {
    for (const measure of ["Waits", "Wall time"]) {
      await on.press(page, measure);
      const row = on.rowWith(await on.rowsOf(page, "Functions"), "Cost centre", "back_off");
      assertNear(msIn(row["With callees"]), 600, 0.2);
    }
  });
}
