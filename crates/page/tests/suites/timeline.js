import assert from "node:assert/strict";
import * as on from "../support.js";

const CHART = "Timeline";
const selected = (page) => page.getByRole("region", { name: "Selected span" });
const selectedName = (page) => selected(page).locator("h2").textContent();

export function suite(onPage) {
  const file = "trace.costscope";
  on.costscope(
    "trace",
    "-o",
    file,
    "--",
    on.buildShop("traced", "-finstrument-functions"),
    on.MARKUP,
  );
  const path = on.writePage(file);
  const report = on.costscope("report", file, "--functions");
  const timesOf = (name) => on.lineOf(report, RegExp(`  ${name} `));

  onPage("a trace's functions have the report's times", path, "view=stacks&as=up", async (page) => {
    await page.getByRole("treegrid", { name: "Bottom-up" }).getByText("take_order").click();
    const facts = await on.factsOf(page.getByRole("region", { name: "Selected function" }));
    const keys = [
      "Entries",
      "Own time",
      "Time",
      "Shortest call",
      "Median",
      "99th percentile",
      "Longest",
    ];
    assert.deepEqual(
      keys.map((key) => facts[key].replace(/ \(.*/, "")),
      timesOf("take_order").slice(0, 7),
    );
    await on.follow(page, facts.Longest);
    assert.equal(await selectedName(page), "take_order");
    assert.equal((await on.tipAt(page, CHART, 0.5, 70)).Duration, facts.Longest);
  });

  onPage(
    "calls can be searched, stepped through, zoomed and panned",
    path,
    "view=timeline",
    async (page) => {
      await page.getByRole("searchbox").fill("count_item");
      assert.equal(
        await page.getByRole("status").textContent(),
        `${timesOf("count_item")[0]} calls`,
      );
      await page.getByRole("searchbox").fill("audit");
      await on.type(page, "Enter");
      assert.equal((await on.factsOf(selected(page))).Duration, timesOf("audit")[2]);
      await on.canvas(page, CHART).focus();
      await on.type(page, "ArrowUp", "ArrowLeft", "Enter");
      assert.equal(await selectedName(page), "take_order");
      const before = await on.stateOf(page, "window");
      await on.drag(page, CHART, 0.2, 0.7, 10);
      await page.waitForURL((url) => !url.hash.includes(before));
      const [[from, to], [moved]] = [before, await on.stateOf(page, "window")].map((it) =>
        it.split("_").map(Number),
      );
      assert.ok(Math.abs((from - moved) / (to - from) - 0.5) < 0.01);
    },
  );

  onPage(
    "a thread has a track, and what is in view can be summed",
    path,
    "view=timeline",
    async (page) => {
      await on.choose(page, "Track", "<b>clerk</b>");
      await on.canvas(page, CHART).focus();
      await on.type(page, "ArrowDown", "Enter");
      assert.equal((await on.tipAt(page, CHART, 0.5, 52)).Duration, timesOf("clerk")[2]);
      await on.press(page, "Sum up");
      await on.press(page, "Bottom-up");
      const rows = await on.rowsOf(page, "Bottom-up");
      assert.ok(on.rowWith(rows, "Cost centre", "clerk").Time.startsWith(timesOf("clerk")[2]));
      assert.ok(!rows.some((row) => row["Cost centre"].startsWith("lose")));
    },
  );

  onPage("a search starts with what is in view", path, "view=timeline", async (page) => {
    await on.search(page, "clerk", "Enter");
    await on.press(page, "+");
    await page.mouse.click(...(await on.pointOf(page, CHART, 0.5, 5)));
    await on.search(page, "price", "Enter");
    assert.match((await on.factsOf(selected(page))).On, /clerk/);
  });

  const small = on.writePage(file, "--max-spans", "200", "-o", "summarised.html");
  onPage(
    "a summarised trace says so, and its command gives the detail",
    small,
    "view=timeline",
    async (page) => {
      await page.getByRole("searchbox").fill("audit");
      await on.type(page, "Enter");
      assert.match(
        await page.locator(".notice").textContent(),
        /Calls shorter than .* may be merged/,
      );
      const [, , ...words] = (await page.locator(".notice code").textContent()).split(" ");
      await page.goto(
        `file://${on.writePage(...words, "-o", "detail.html")}#view=timeline&timeline-q=count_item`,
      );
      await on.settle(page);
      assert.equal(await page.locator(".notice").count(), 0);
      assert.match(await page.getByRole("status").textContent(), /^1,00\d calls$/);
    },
  );
}
