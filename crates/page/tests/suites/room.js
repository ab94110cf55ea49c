// Nothing that the reader needs is cut off.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import * as on from "../support.js";

const table = (page, name) => page.getByRole("treegrid", { name, exact: true });

async function narrow(page, width) {
  await page.setViewportSize({ width, height: 900 });
  await on.settle(page);
  await on.settle(page);
}

/** Whether an element's text is whole, and lies between its table's left and right edges. */
const isReadable = (locator) =>
  locator.first().evaluate((element) => {
    const text = new Range();
    text.selectNodeContents(element);
    const { left, right } = text.getBoundingClientRect();
    const boxes = [".name, .aside, code", "[role=gridcell]", ".table"].map((it) =>
      element.closest(it).getBoundingClientRect(),
    );
    return boxes.every((box) => left >= box.left - 1 && right <= box.right + 1);
  });

export function suite(onPage) {
  const path = on.writePage(on.recordedMaze(), "--source", "-o", "room.html");
  onPage("a narrow table shows its names", path, "view=stacks&as=up", async (page) => {
    await narrow(page, 800);
    assert.ok(
      await isReadable(table(page, "Bottom-up").getByText("a_function_at_the_very_bottom")),
    );
    await on.press(page, "Top-down");
    assert.ok(await isReadable(table(page, "Top-down").getByText("a_caller_with_a_name1")));
  });

  onPage("a caller's name comes before its place", path, "view=stacks", async (page) => {
    await narrow(page, 1280);
    await on.search(page, "a_caller_with_a_name2", "Enter");
    assert.ok(await isReadable(table(page, "Callers").getByText("a_caller_with_a_name1")));
  });

  onPage(
    "source opens on its hottest line, marks gaps and scrolls to a line's end",
    path,
    "",
    async (page) => {
      await on.follow(page, /Hottest stack/);
      await on.press(page, "Source");
      const lines = table(page, "Lines");
      const hottest = lines.getByText("The end of a long line");
      const [box, line] = [await lines.boundingBox(), await hottest.boundingBox()];
      assert.ok(line.y > box.y && line.y + line.height < box.y + box.height);
      assert.ok(await hottest.evaluate((it) => it.scrollWidth <= it.clientWidth));
      assert.ok(line.y < box.y + 48);
      await lines.evaluate((it) => (it.scrollTop = 0));
      on.rowWith(await on.rowsOf(page, "Lines"), "Source", "⋯");
    },
  );

  onPage("panels can be resized", path, "", async (page) => {
    await on.follow(page, /Hottest stack/);
    const before = await table(page, "Callers").boundingBox();
    const edge = await page.getByRole("separator", { name: "top edge" }).boundingBox();
    await page.mouse.move(300, edge.y + 4);
    await page.mouse.down();
    await page.mouse.move(300, edge.y - 96, { steps: 2 });
    await page.mouse.up();
    await page.getByRole("separator", { name: "left edge" }).first().press("ArrowRight");
    const after = await table(page, "Callers").boundingBox();
    assert.ok(Math.abs(after.height - before.height - 100) < 3, `${after.height}`);
    assert.ok(Math.abs(after.width - before.width - 32) < 3, `${after.width}`);
  });

  const steps = [
    { lock: "queue", source: "dispatcher.cpp:120" },
    { work: "1ms" },
    { unlock: "queue" },
  ];
  const tasks = [
    { name: "main", steps: [{ spark: "other" }, ...steps, { join: "other" }] },
    { name: "other", steps },
  ];
  writeFileSync(join(on.folder, "placed.json"), JSON.stringify({ tasks }));
  onPage(
    "a lock's position is inside its card",
    on.writePage("placed.json"),
    "view=scaling",
    async (page) => {
      await narrow(page, 960);
      assert.ok(await isReadable(table(page, "Locks").getByText("dispatcher.cpp:120")));
    },
  );
}
