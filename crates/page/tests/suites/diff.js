import assert from "node:assert/strict";
import * as on from "../support.js";

const FLAME = "Flame graph";

export function suite(onPage) {
  const [old, now] = [on.recordedShop(), "busier.costscope"];
  const busier = on.buildShop("busier", "-DORDERS=50");
  on.costscope("run", "--retainers", "-i", "off", "-o", now, "--", busier, "x");
  const path = on.writePage(old, now);

  onPage("the overview has both totals, and leads to what changed most", path, "", async (page) => {
    const entries = (await on.totalsOf(page)).Entries.split(" → ").map(on.numberIn);
    assert.deepEqual(
      entries,
      [old, now].map((file) => on.folded(file, "entries", /./)),
    );
    await on.follow(page, /Bytes: grew most \+488.3 KiB print_receipt/);
    const facts = await on.factsOf(page.getByRole("region", { name: "Selected stack" }));
    assert.equal(facts["Its own"], "1.9 MiB → 2.4 MiB +488.3 KiB (+25.0%)");
    await page.goBack();
    await on.follow(page, /Holder: grew most/);
    const [{ Change, "Retainer set": holder }] = await on.rowsOf(page, "Holders");
    assert.deepEqual([holder, Change], ["static orders", "+488.4 KiB"]);
  });

  onPage(
    "the flame graph colours what grew and what shrank",
    path,
    "view=diff&by=entries",
    async (page) => {
      const [shrank, grew] = [
        await on.colourAt(page, FLAME, 0.5, 50),
        await on.colourAt(page, FLAME, 0.93, 50),
      ];
      assert.ok(shrank[2] > shrank[0] + 40 && grew[0] > grew[2] + 40, `${shrank} ${grew}`);
      const tip = await on.tipAt(page, FLAME, 0.5, 90);
      assert.deepEqual(
        [tip.title, tip.Old, tip.New, tip.Change],
        ["count_item", "1,000", "800", "−200 (−20.0%)"],
      );
      assert.equal((await on.tipAt(page, FLAME, 0.86, 50)).title, "take_order");
      await on.press(page, "Old");
      assert.match((await on.tipAt(page, FLAME, 0.86, 50)).title, /^<\/script>/);
    },
  );

  onPage(
    "the tables have the rows of diff, and mark noise",
    path,
    "view=diff&as=functions&by=entries",
    async (page) => {
      const rows = await on.rowsOf(page, "Functions");
      const cellsOf = (row) =>
        [row.Old, row.New, row.Change, row.Ratio].map((it) => it.replace("−", "-"));
      const report = on.costscope("diff", old, now);
      assert.deepEqual(
        [rows[0]["Cost centre"], rows[0]["With callees"]],
        ["count_item shop", "−200"],
      );
      for (const name of ["count_item", "take_order", "price"]) {
        assert.deepEqual(
          cellsOf(on.rowWith(rows, "Cost centre", name)),
          on.lineOf(report, RegExp(`%  ${name}  `)).slice(0, 4),
        );
      }
      await on.press(page, "Top-down");
      assert.equal(
        on.rowWith(await on.rowsOf(page, "Top-down"), "Cost centre", "take_order").Change,
        "+30",
      );
      await on.press(page, "Time");
      const clerk = on.rowWith(await on.rowsOf(page, "Top-down"), "Cost centre", "clerk");
      assert.deepEqual(
        [clerk.Old, clerk.New].map(on.numberIn),
        [old, now].map((file) => on.folded(file, "time", /clerk/)),
      );
      assert.equal(clerk.Ratio, clerk.Old === clerk.New ? "same" : "noise");
    },
  );
}
