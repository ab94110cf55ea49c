import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import * as on from "../support.js";

const FLAME = "Flame graph";
/** The middle of a row of the flame graph. */
const level = (depth) => 20 * depth + 10;
const { selectedFunction: selected, selectedName } = on;

export function suite(onPage) {
  const file = on.recordedShop();
  const path = on.writePage(file, "--source");
  const ticks = (pattern, ...options) => on.folded(file, "time", pattern, ...options);
  // The page reads the C library's debug info if that is installed, and so must this report.
  const functions = on.costscope("report", file, "--functions", "--debug-dir", ".");

  onPage(
    "the overview has the report's totals, and leads to the hottest stack",
    path,
    "",
    async (page) => {
      const totals = await on.totalsOf(page);
      assert.equal(on.numberIn(totals["CPU time"]), ticks(/./));
      assert.equal(on.numberIn(totals.Entries), on.folded(file, "entries", /./));
      assert.equal(totals.Allocated, `${(on.folded(file, "alloc", /./) / 2 ** 20).toFixed(1)} MiB`);
      assert.equal(await page.locator(".command").textContent(), `./shop '${on.MARKUP}'`);
      assert.match(
        await page.getByRole("region", { name: "Not seen" }).textContent(),
        /Time is an estimate/,
      );
      await on.follow(page, /Hottest stack.*mix.*price.*take_order/);
      assert.equal(await selectedName(page), "mix");
      assert.match(await selected(page).locator("h2").textContent(), /inlined/);
    },
  );

  onPage(
    "bottom-up has the figures of report --functions",
    path,
    "view=stacks&as=up",
    async (page) => {
      const rows = await on.rowsOf(page, "Bottom-up");
      const both = `${rows.map((it) => it["Cost centre"]).join("\n")}\n${functions}`;
      assert.equal(rows.length, functions.trim().split("\n").length - 1, both);
      for (const name of [
        "price",
        "take_order",
        "print_receipt",
        "count_item",
        "lose",
        "</script>",
      ]) {
        const row = on.rowWith(rows, "Cost centre", name);

        assert.deepEqual(
          on.functionCells(row),
          on.lineOf(functions, RegExp(`  ${name}`)).slice(0, 5),
        );
      }
      await on.press(page, "Entries");
      assert.match((await on.rowsOf(page, "Bottom-up"))[0]["Cost centre"], /^count_item/);
    },
  );

  onPage(
    "top-down opens and sorts by keyboard",
    path,
    "view=stacks&as=down&by=entries",
    async (page) => {
      const table = page.getByRole("treegrid", { name: "Top-down" });
      await table.focus();
      await on.type(page, "ArrowDown", "ArrowDown", "ArrowLeft");
      const names = async () =>
        (await on.rowsOf(page, "Top-down")).map((row) => row["Cost centre"].split(" ")[0]);
      assert.ok(!(await names()).includes("lose"));
      await on.type(page, "ArrowRight");
      await table.getByRole("button", { name: "Cost centre" }).press("Enter");
      const callees = (await names()).filter((name) =>
        ["lose", "clerk", "take_order"].includes(name),
      );
      assert.deepEqual(callees, ["clerk", "lose", "take_order"]);
      assert.equal(
        on.rowWith(await on.rowsOf(page, "Top-down"), "Cost centre", "take_order").Entries,
        "40",
      );
    },
  );

  onPage(
    "the flame graph zooms, and the URL and Back keep that",
    path,
    "view=stacks&by=entries",
    async (page) => {
      assert.equal(
        (await on.tipAt(page, FLAME, 0.5, level(4))).Entries,
        "1,000, with callees 1,000",
      );
      const { title, Time } = await on.tipAt(page, FLAME, 0.93, level(2));
      assert.deepEqual([title, on.numberIn(Time)], ["take_order", ticks(/take_order/)]);
      await page.mouse.click(...(await on.pointOf(page, FLAME, 0.93, level(2))));
      await page.reload();
      assert.equal((await on.tipAt(page, FLAME, 0.01, level(2))).title, "take_order");
      await page.goBack();
      assert.match((await on.tipAt(page, FLAME, 0.01, level(2))).title, /^<\/script><img/);
      await on.canvas(page, FLAME).focus();
      await on.type(page, "w", "w");
      await page.waitForURL(/&x=0.3046875_0.6953125$/);
    },
  );

  onPage(
    "a search marks its matches, and Enter goes to them",
    path,
    "view=stacks",
    async (page) => {
      await on.type(page, "/");
      await page.keyboard.type("/^(price|audit)$/");
      const [, share] = /functions?, (.*)% of time/.exec(
        await page.getByRole("status").textContent(),
      );
      assert.ok(Math.abs(share - (100 * ticks(/;(price|audit)(;|$)/)) / ticks(/./)) < 0.051, share);
      const [match, other] = [
        await on.colourAt(page, FLAME, 0.3, level(3)),
        await on.colourAt(page, FLAME, 0.3, level(2)),
      ];
      assert.ok(
        match[0] - match[2] > 150 && Math.abs(other[0] - other[2]) < 10,
        `${match} ${other}`,
      );
      await on.type(page, "Enter");
      assert.equal(await selectedName(page), "price");
    },
  );

  onPage(
    "callers are those of report --callers, and lead on",
    path,
    "view=stacks&by=entries",
    async (page) => {
      await on.canvas(page, FLAME).focus();
      await on.type(page, ...Array(5).fill("ArrowDown"));
      assert.equal(await selectedName(page), "count_item");
      const [rows, report] = [
        await on.rowsOf(page, "Callers"),
        on.costscope("report", file, "--callers", "count_item"),
      ];
      for (const name of ["audit", "main", "clerk"]) {
        assert.equal(
          on.rowWith(rows, "Caller", name).Calls,
          on.lineOf(report, RegExp(`  ${name} `))[0],
        );
      }
      await page.getByRole("treegrid", { name: "Callers" }).getByText("clerk").click();
      assert.equal(on.rowWith(await on.rowsOf(page, "Callees"), "Callee", "count_item").Calls, "7");
    },
  );

  onPage(
    "a thread, a process or a range of time can be chosen",
    path,
    "view=stacks&as=up",
    async (page) => {
      const row = async (name) =>
        on.rowWith(await on.rowsOf(page, "Bottom-up"), "Cost centre", name);
      await on.choose(page, "Thread", "<b>clerk</b>");
      assert.equal((await row("count_item")).Entries, "7");
      assert.equal(
        on.numberIn((await row("price")).Time),
        ticks(/price/, "--thread", "<b>clerk</b>"),
      );
      await on.choose(page, "Process", "shop");
      assert.equal((await row("count_item")).Entries, "11");
      await on.choose(page, "Process", "All");
      await on.drag(page, "Range of time", 0.001, 0.5, 30);
      const early = on.numberIn((await row("MAIN")).Time);
      const middle = (await on.stateOf(page, "range")).split("_")[1];
      await page.goto(`${page.url().split("#")[0]}#view=stacks&as=up&range=${middle}_1e15`);
      assert.equal(early + on.numberIn((await row("MAIN")).Time), ticks(/./));
    },
  );

  const source = readFileSync(join(on.ROOT, "crates/page/tests/programs/shop.c"), "utf8").split(
    "\n",
  );
  const hotLine = source.findIndex((line) => line.startsWith("INLINE void mix")) + 1;
  onPage("an inlined function has its hot lines, callers and source", path, "", async (page) => {
    await on.follow(page, /Hottest stack/);
    assert.equal(
      (await on.rowsOf(page, "Lines"))[0].Line,
      `shop.c:${hotLine} ${source[hotLine - 1].trim()}`,
    );
    assert.match((await on.rowsOf(page, "Callers"))[0].Caller, /^price/);
    await on.press(page, "Source");
    on.rowWith(await on.rowsOf(page, "Lines"), "Source", `${hotLine + 2} FN void price`);
  });

  const asLibrary = on.writePage(
    file,
    "--library-code",
    "mix",
    "--library-code",
    "price",
    "-o",
    "own.html",
  );
  onPage("the overview charges library code to its own caller", asLibrary, "", async (page) => {
    await on.follow(page, /Hottest stack.*take_order/);
    assert.equal(await selectedName(page), "take_order");
  });

  const small = on.writePage(file, "--max-stacks", "4", "-o", "small.html");
  onPage(
    "a smaller page has no source text, says what it summed, and keeps the totals",
    small,
    "",
    async (page) => {
      assert.match(
        await page.getByRole("region", { name: "Not seen" }).textContent(),
        /smallest stacks are summed/,
      );
      await on.follow(page, /Hottest stack/);
      await on.press(page, "Bottom-up");
      assert.equal(
        on.rowWith(await on.rowsOf(page, "Bottom-up"), "Cost centre", "count_item").Entries,
        "1,018",
      );
      assert.equal(await page.getByRole("button", { name: "Source" }).count(), 0);
    },
  );

  const nonsense =
    "view=stacks&as=x&by=x&node=1e9&zoom=-1&x=2_1&range=NaN_1&thread=99&q=/(/&sort-top-down=x";
  onPage(
    "dark mode, the keys for views, and a URL that makes no sense",
    path,
    nonsense,
    async (page) => {
      if (!on.IS_FIREFOX) {
        await page.emulateMedia({ colorScheme: "dark" });
        assert.ok((await on.colourAt(page, FLAME, 0.5, level(0))).every((channel) => channel < 80));
        await page.emulateMedia({ colorScheme: "light" });
      }
      assert.ok((await on.colourAt(page, FLAME, 0.5, level(0))).every((channel) => channel > 180));
      await on.type(page, "3", "?");
      assert.equal(await page.locator("[aria-current]").textContent(), "Heap");
      assert.ok(await page.getByRole("dialog", { name: "Keys" }).isVisible());
    },
  );
}
