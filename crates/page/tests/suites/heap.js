import assert from "node:assert/strict";
import * as on from "../support.js";

const CHART = "Heap over time";

export function suite(onPage) {
  const file = on.recordedShop();
  const path = on.writePage(file, "-o", "heap.html");
  const why = on.costscope("why", file, "--census", "last");

  onPage("each breakdown has the bands of the text report", path, "view=heap", async (page) => {
    for (const title of ["Retainer", "Type", "Cost centre", "Module"]) {
      await page.getByRole("group", { name: "Break down by" }).getByText(title).click();
      const by = title.toLowerCase().replace(" ", "-");
      await on.assertBands(page, on.costscope("heap", file, "--by", by), title);
    }
  });

  onPage("the parts of RSS are a breakdown", path, "view=heap", async (page) => {
    await page.getByRole("group", { name: "Break down by" }).getByText("RSS").click();
    await on.assertBands(page, on.costscope("heap", file, "--by", "rss"), "RSS");
  });

  onPage("a holder's frame is not taken for a function's", path, "view=stacks", async (page) => {
    await on.search(page, "take_order", "Enter");
    await on.press(page, "Heap");
    await page.getByRole("group", { name: "Show holders as" }).getByText("Flame graph").click();
    const ofHolder = page.getByText("only what lies at the selected path");
    assert.equal(await ofHolder.count(), 0);
    await page.mouse.click(...(await on.pointOf(page, "Flame graph", 0.1, 30)));
    await ofHolder.waitFor();
    await on.press(page, "Cost centres");
    assert.equal(await on.selectedName(page), "take_order");
  });

  onPage("the overview has the verdict", path, "", async (page) => {
    const { verdict } = JSON.parse(on.costscope("heap", file, "--json"));
    assert.equal(await page.locator(".verdict").textContent(), verdict.replaceAll("`", ""));
  });

  onPage(
    "a click on a band shows who holds it and who allocated it",
    path,
    "view=heap&rss=off",
    async (page) => {
      const point = await on.pointOf(page, CHART, 0.975, -60);
      await page.mouse.click(...point);
      await on.type(page, "End");
      const [root, , field] = await on.rowsOf(page, "Holders");
      assert.equal(field["Path from a root"], ".receipt char[]");
      assert.ok(
        why.includes(
          `${root["Path from a root"]} retains ${root.Retains} in ${root.Blocks} blocks`,
        ),
        why,
      );
      assert.ok(why.includes(`.receipt: char[], ${field.Retains} in ${field.Blocks} blocks`), why);
      const stacks = (await on.rowsOf(page, "Allocating stacks")).map(
        (row) => row["Function, then its callers"],
      );
      assert.deepEqual(stacks, [
        "print_receipt shop",
        "take_order shop",
        "main shop",
        "take_order shop",
      ]);
    },
  );

  onPage(
    "an earlier moment has that census's blocks, and its RSS",
    path,
    "view=heap",
    async (page) => {
      const censuses = on.costscope("heap", file, "--censuses").trim().split("\n");
      const [number, , , live, blocks, resident] = censuses.at(-3).trim().split(/ {2,}/);
      await on.canvas(page, CHART).focus();
      await on.type(page, "End", "ArrowLeft", "ArrowLeft");
      const heading = await page
        .getByRole("region", { name: "Selected band" })
        .locator("h2")
        .textContent();
      assert.ok(heading.includes(`${live} in ${blocks} blocks, census ${number} `), heading);
      await page.getByRole("searchbox").fill("orders");
      assert.deepEqual(
        (await on.rowsOf(page, "Bands")).map((row) => row.Retainer),
        ["static orders"],
      );
      const time = on.numberIn(/at (.*)$/.exec(heading)[1]) * (heading.endsWith("ms") ? 1 : 1000);
      await page.goto(
        `${page.url().split("#")[0]}#view=heap&heap-range=${time + 0.1}_${time + 0.2}`,
      );
      assert.equal((await on.tipAt(page, CHART, 0.5, 40)).RSS, resident);
    },
  );

  onPage("the holders can be seen as a flame graph", path, "view=heap", async (page) => {
    await on.canvas(page, CHART).focus();
    await on.type(page, "End");
    const [root] = await on.rowsOf(page, "Holders");
    await page.getByRole("group", { name: "Show holders as" }).getByText("Flame graph").click();
    const tip = await on.tipAt(page, "Flame graph", 0.2, 30);
    assert.equal(tip.Retains, root.Retains);
    await page.mouse.click(...(await on.pointOf(page, "Flame graph", 0.2, 70)));
    const [first] = await on.rowsOf(page, "Allocating stacks");
    assert.equal(first["Function, then its callers"], "print_receipt shop");
  });

  onPage("the overview leads to the growing holder and to the leak", path, "", async (page) => {
    await on.follow(page, /Fastest-growing holder.*static orders/);
    assert.equal((await on.rowsOf(page, "Holders"))[0]["Path from a root"], "static orders");
    await page.goBack();
    await on.follow(page, RegExp(`Leaked ${/UNREACHABLE: (.*) in 5 blocks/.exec(why)[1]}`));
    const [first] = await on.rowsOf(page, "Allocating stacks");
    assert.deepEqual([first["Function, then its callers"], first.Blocks], ["lose shop", "5"]);
  });
}
