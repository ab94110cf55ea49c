import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import * as on from "../support.js";

const sample = (name) => join(on.ROOT, "crates/costscope-cli/tests/samples/ghc", name);

/** How far down the timeline's row of waits and pauses lies. */
const PAUSES = 148;
const WAIT_COLOUR = [174, 179, 187];
const PAUSE_COLOUR = [238, 188, 77];
const DIMMED = [236, 238, 239];

/** Writes a log of 100 ms, whose one collection is asked for at 10 ms, and takes 10 µs from 60 ms. */
function writeShortPause(capabilities) {
  const hex = (bytes, value) => value.toString(16).padStart(2 * bytes, "0");
  const text = (marker) => Buffer.from(marker).toString("hex");
  const [STARTS, ENDS, ASKS, STARTUP, BLOCK] = [9, 10, 12, 17, 18];
  const events = [
    [BLOCK, 0, hex(4, 66) + hex(8, 0) + hex(2, 0)],
    [ASKS, 10e6, ""],
    [STARTS, 60e6, ""],
    [ENDS, 60.01e6, ""],
    [STARTUP, 100e6, hex(2, capabilities)],
  ];
  const types = events.map(([id, , fields]) =>
    [text("etb\0"), hex(2, id), hex(2, fields.length / 2), hex(8, 0), text("ete\0")].join(""),
  );
  const data = events.map(([id, ns, fields]) => hex(2, id) + hex(8, ns) + fields);
  const path = join(on.folder, `short-pause-N${capabilities}.eventlog`);
  const parts = [text("hdrbhetb"), ...types, text("hetehdredatb"), ...data, "ffff"];
  writeFileSync(path, parts.join(""), "hex");
  return path;
}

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
      const pause = await on.tipAt(page, "Timeline", 0.5, PAUSES);
      assert.deepEqual(
        [pause.title, pause.Duration],
        ["GC of generation 0", on.lineOf(report, /^ +0 +\d+ +\d+ /)[5]],
      );
    },
  );

  onPage("the waits before pauses have the report's figures", path, "", async (page) => {
    const [, total, part, longest] = /another (.*), (\S+) of the run, longest (.*)/.exec(report);
    const totals = await page.locator(".totals").textContent();
    assert.ok(totals.includes(`Waited before GC${total}${part}, for capabilities`), totals);
    await on.follow(page, /Longest wait/);
    const wait = await on.tipAt(page, "Timeline", 0.5, PAUSES);
    assert.deepEqual([wait.title, wait.Duration], ["Wait for capabilities to stop", longest]);
    const key = page.locator(".legend > span", { hasText: "Waiting for capabilities to stop" });
    assert.equal(await key.count(), 1);
    assert.deepEqual(await on.colourAt(page, "Timeline", 0.5, PAUSES), WAIT_COLOUR);

    await on.type(page, "ArrowRight", "Enter");
    const [before, pause] = [
      await on.tipAt(page, "Timeline", 0.04, PAUSES),
      await on.tipAt(page, "Timeline", 0.5, PAUSES),
    ];
    assert.deepEqual([before, pause.title], [wait, "GC of generation 0"]);
    assert.deepEqual(await on.colourAt(page, "Timeline", 0.5, PAUSES), PAUSE_COLOUR);

    await on.search(page, "/wait|GC/");
    const collections = /GC: (\d+) collections/.exec(report)[1];
    const found = await page.getByRole("status").textContent();
    assert.equal(found, `${collections} waits, ${collections} pauses`);
  });

  const short = on.writePage(writeShortPause(2));
  onPage("a wide wait does not stand for its thin pause", short, "view=timeline", async (page) => {
    const [across, down] = [0.5, 52];
    assert.equal((await on.tipAt(page, "Timeline", across, down)).Duration, "50.0 ms");
    await on.search(page, "GC");
    assert.equal(await page.getByRole("status").textContent(), "1 pause");
    assert.deepEqual(await on.colourAt(page, "Timeline", across, down), DIMMED);
  });

  const alone = on.writePage(writeShortPause(1));
  onPage("one capability has pauses and no waits", alone, "", async (page) => {
    assert.deepEqual(await page.getByText(/^(Longest|Waited) /).allTextContents(), [
      "Longest pause",
    ]);
    await on.press(page, "Timeline");
    assert.deepEqual(await page.locator(".legend > span").allTextContents(), [
      "Running",
      "Collecting",
    ]);
  });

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
