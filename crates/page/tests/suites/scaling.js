import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import * as on from "../support.js";

const SORT = join(on.ROOT, "crates/costscope-cli/tests/sim/sort.json");

/** A graph in which main starts 64 tasks with these steps, and waits for them. */
function fan(name, steps) {
  const names = Array.from({ length: 64 }, (_, index) => `task${index}`);
  const main = {
    name: "main",
    steps: ["spark", "join"].flatMap((verb) => names.map((it) => ({ [verb]: it }))),
  };
  const tasks = [main, ...names.map((name) => ({ name, site: "<b>worker</b>", steps }))];
  writeFileSync(join(on.folder, name), JSON.stringify({ tasks }));
  return name;
}

export function suite(onPage) {
  const [path, report] = [on.writePage(SORT), on.costscope("sim", SORT)];

  onPage("the tables are those of sim", path, "view=scaling", async (page) => {
    const { Work, Span, Parallelism } = await on.totalsOf(page);
    assert.deepEqual(
      [Work, Span, Parallelism],
      [/^work/, /^span/, /^parallelism/].map((it) => on.lineOf(report, it)[1]),
    );
    const runs = await on.rowsOf(page, "Runs");
    assert.equal(runs.length, 7);
    for (const run of runs) {
      const cells = [run.Processors, run.Time, run["Speed-up"].replace("×", ""), run.Efficiency];
      assert.deepEqual(cells, on.lineOf(report, RegExp(`^ +${run.Processors}  .*%`)).slice(0, 4));
    }
    const [, step] = await on.rowsOf(page, "Critical path");
    assert.deepEqual(
      [step.Time, step.Site],
      [
        on
          .lineOf(report, /read input/)
          .slice(0, 2)
          .join(" "),
        "read input main.c:12",
      ],
    );
    const [lock] = await on.rowsOf(page, "Locks");
    assert.deepEqual(
      [lock.Waited, lock.Taken, lock.Contended],
      on.lineOf(report, / log$/).slice(0, 3),
    );
    const [sizes] = await on.rowsOf(page, "Task sizes");
    assert.deepEqual(
      [sizes.Least, sizes.Median, sizes.Most, sizes.Mean],
      on.lineOf(report, /^ +2 .*ms +sort$/).slice(2, 6),
    );
  });

  onPage(
    "a point of the curve chooses the run whose activity is shown",
    path,
    "view=scaling",
    async (page) => {
      assert.equal(
        (await on.tipAt(page, "Speed-up", 0.24, 50))["With no locks or costs"],
        "57.0 ms to 108 ms",
      );
      await page.mouse.click(...(await on.pointOf(page, "Speed-up", 0.24, 50)));
      assert.equal(await on.stateOf(page, "procs"), "2");
      assert.equal((await on.tipAt(page, "Threads over time", 0.12, 50)).running, "1.0");
      assert.equal((await on.tipAt(page, "Threads over time", 0.5, 50)).running, "2.0");
      assert.equal((await on.tipAt(page, "Processors over time", 0.12, 55)).Busy, "0.0%");
      assert.equal((await on.tipAt(page, "Processors over time", 0.5, 55)).Busy, "100.0%");
      const texts = await on.textsOn(page, "Processors over time");
      assert.equal(texts.filter((it) => it.endsWith("%")).length, 2);
    },
  );

  for (const [finding, ...words] of [
    [/critical path.*sort/, SORT],
    [/a lock.*queue/, fan("locked", [{ lock: "queue" }, { work: "1ms" }, { unlock: "queue" }])],
    [/small tasks.*<b>worker<\/b>/, fan("tiny", [{ work: "20ns" }])],
    [
      /its work 4.00× on 4 processors Efficiency.* the 64 tasks started in <b>/,
      fan("even", [{ work: "1s" }]),
      "--procs",
      "4",
    ],
  ]) {
    onPage(`the overview finds ${finding}`, on.writePage(...words), "", async (page) => {
      await on.follow(page, finding);
      assert.equal(await page.locator("[aria-current]").textContent(), "Scaling");
    });
  }
}
