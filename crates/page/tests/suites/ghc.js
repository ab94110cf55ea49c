import assert from "node:assert/strict";
import { join } from "node:path";
import * as on from "../support.js";

const sample = (name) => join(on.ROOT, "crates/costscope-cli/tests/samples/ghc", name);

export function suite(onPage) {
  const prof = sample("nfib-p.prof");
  onPage(
    "a .prof file has its report's shares, and amounts marked as estimates",
    on.writePage(prof),
    "view=stacks&as=up",
    async (page) => {
      const [rows, report] = [
        await on.rowsOf(page, "Bottom-up"),
        on.costscope("report", prof, "--functions"),
      ];
      for (const name of ["nfib", "größe", "leaf", "table"]) {
        const row = on.rowWith(rows, "Cost centre", `${name} Main`);
        assert.deepEqual(
          on.functionCells(row),
          on.lineOf(report, RegExp(`  ${name}  `)).slice(0, 5),
        );
        assert.match(row.Time, /^~/);
      }
    },
  );

  const hp = sample("retain-hr-l.hp");
  onPage(
    "a .hp file has its bands, and its retainer sets their members",
    on.writePage(hp),
    "view=heap",
    async (page) => {
      await on.assertBands(page, on.costscope("heap", hp), "Retainer");
      await page.getByRole("gridcell", { name: "holdLeft" }).click();
      const members = await page
        .getByRole("region", { name: "Selected band" })
        .locator("dd")
        .allTextContents();
      assert.deepEqual(members, ["Main.holdLeft ← Main.main", "Main.holdRight ← Main.main"]);
    },
  );

  const log = sample("sparks-N2-lf.eventlog");
  const [path, report] = [on.writePage(log, "--procs", "1,4"), on.costscope("report", log)];
  onPage(
    "an eventlog has its report's totals, and leads to its longest pause",
    path,
    "",
    async (page) => {
      const totals = await on.totalsOf(page);
      for (const text of [
        `pauses of ${totals["Paused for GC"]} `,
        `no thread ran for ${totals["No thread ran"]},`,
        `running for ${totals.Running} `,
        `(${totals.Allocated})`,
        `Sparks: ${totals.Sparks} `,
      ]) {
        assert.ok(report.includes(text), text);
      }
      assert.equal(totals.Work, on.lineOf(on.costscope("sim", log), /^work/)[1]);
      await on.follow(page, /Longest pause/);
      const pause = await on.tipAt(page, "Timeline", 0.5, 148);
      assert.deepEqual(
        [pause.title, pause.Duration],
        ["GC of generation 0", on.lineOf(report, /^ +0 +\d+ +\d+ /)[5]],
      );
    },
  );

  onPage(
    "each capability has its report's shares of running and collecting",
    path,
    "view=timeline",
    async (page) => {
      for (const [number, down] of [
        [0, 215],
        [1, 300],
      ]) {
        const tip = await on.tipAt(page, "Timeline", 0.5, down);
        const shares = [tip.Running, tip.Collecting].map((it) => /and (\S+) of all/.exec(it)[1]);
        const heading = `Capability ${number}, running for ${shares[0]} and collecting for ${shares[1]}`;
        assert.ok((await on.textsOn(page, "Timeline")).some((it) => it.startsWith(heading)));
        assert.equal(tip.title, `Capability ${number}`);
        assert.deepEqual(shares, on.lineOf(report, RegExp(`^ +${number} +[\\d.]+%`)).slice(1, 3));
      }
      assert.equal(
        (await on.tipAt(page, "Timeline", 0.99, 70)).Live,
        /live heap .*\((.*)\)/.exec(report)[1],
      );
    },
  );
}
