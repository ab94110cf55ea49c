// Figures that are easy to get wrong, or to take wrongly.

import assert from "node:assert/strict";
import { test } from "node:test";
import { percent, share } from "#ui/format";
import * as on from "../support.js";

const THRICE = ["sh", "-c", '"$0" 1; "$0" 2; "$0" 3; :'];
const functionRow = async (page, name) =>
  on.rowWith(await on.rowsOf(page, "Bottom-up"), "Cost centre", `${name} `);

export function suite(onPage) {
  test("a share that lies between two tenths is rounded as in the text reports", () => {
    const shares = [23, 49, 51].map((ticks) => percent(share(ticks, 80)));
    assert.deepEqual(shares, ["28.8%", "61.2%", "63.8%"]);
  });

  const shop = on.recordedShop();
  const small = on.writePage(shop, "--max-stacks", "2", "-o", "few-stacks.html");
  onPage(
    "summed stacks count in a process and a thread",
    small,
    "view=stacks&as=up",
    async (page) => {
      await on.choose(page, "Thread", "<b>clerk</b>");
      const report = on.costscope("report", shop, "--functions", "--thread", "<b>clerk</b>");
      for (const name of ["count_item", "price"]) {
        assert.deepEqual(
          on.functionCells({ Bytes: "", "Own bytes": "", ...(await functionRow(page, name)) }),
          on.lineOf(report, RegExp(`  ${name} `)).slice(0, 5),
        );
      }
      await on.choose(page, "Process", "shop");
      assert.equal((await functionRow(page, "count_item")).Entries, "11");
      await on.drag(page, "Range of time", 0.1, 0.5, 30);
      assert.match(await page.locator(".notice:visible").textContent(), /leave out what is summed/);
    },
  );

  on.run("cc", "-O1", "-g", "-pthread", "-finstrument-functions", on.MAZE, "-o", "traced-maze");
  on.costscope("trace", "-o", "mazes.costscope", "--", ...THRICE, "./traced-maze");
  const traced = on.writePage("mazes.costscope");
  onPage(
    "Sum up has the chosen track, and all the time of mutual recursion",
    traced,
    "view=timeline",
    async (page) => {
      const tracks = page.getByRole("combobox", { name: "Track" });
      const labels = await tracks.locator("option").allTextContents();
      const [label, tid] = labels
        .map((it) => /^.* \((\d+)\) in .* \(\1\)$/.exec(it))
        .filter(Boolean)
        .at(-2);
      await tracks.selectOption({ label });
      await on.press(page, "Sum up");
      await on.press(page, "Bottom-up");
      const report = on.costscope("report", "mazes.costscope", "--functions", "--thread", tid);
      for (const name of ["main", "even", "odd"]) {
        await on.search(page, `/^${name}$/`);
        const { Time } = await functionRow(page, name);
        assert.equal(Time.replace(/ \S+%$/, ""), on.lineOf(report, RegExp(`  ${name} `))[2]);
      }
    },
  );

  const path = on.writePage(on.recordedMaze(), "-o", "figures.html");
  onPage("what allocates most leads the ranking", path, "", async (page) => {
    const first = page.getByRole("region", { name: "Own allocation" }).locator(".name").first();
    const finding = page.getByRole("link", { name: /^Allocates most/ }).locator(".name");
    assert.deepEqual([await finding.textContent(), await first.textContent()], ["small", "small"]);
  });

  onPage("a pasted name finds a function that has no tick", path, "view=stacks", async (page) => {
    await on.search(page, " allocating ");
    assert.match(await page.getByRole("status").textContent(), /^1 function, /);
    await on.type(page, "Enter");
    assert.ok((await on.textsOn(page, "Flame graph")).includes("allocating"));
    assert.equal(await on.selectedName(page), "allocating");
  });

  on.costscope("run", "--heap", "-o", "heaps.costscope", "--", ...THRICE, "./maze");
  onPage(
    "a final size that sums processes says so",
    on.writePage("heaps.costscope"),
    "",
    async (page) => {
      assert.match(await page.locator(".totals").textContent(), /the sum of \d processes/);
      await on.press(page, "Heap");
      const remark = page.getByText("Final adds up each process");
      assert.ok(await remark.isVisible());
      await on.choose(page, "Process", "maze");
      assert.ok(!(await remark.isVisible()));
    },
  );
}
