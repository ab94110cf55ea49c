import assert from "node:assert/strict";
import { join } from "node:path";
import * as on from "../support.js";

function inspected(file) {
  const action = `AT_EXIT=${on.COSTSCOPE} inspect -q $PPID -o ${file}`;
  on.run("env", action, "LD_PRELOAD=./at_exit.so", "./inspected");
  return file;
}

export function suite(onPage) {
  const programs = join(on.ROOT, "crates/costscope-cli/tests/programs");
  on.run("cc", "-shared", "-fPIC", join(programs, "inspected/at_exit.c"), "-o", "at_exit.so");
  on.run("cc", "-g", "-pthread", join(programs, "holders.c"), "-o", "inspected");
  const file = inspected("inspected.costscope");
  const path = on.writePage(file, "-o", "inspected.html");

  onPage("an inspection's overview has its threads", path, "", async (page) => {
    assert.match(
      await page.locator(".backtraces").textContent(),
      /in pause\n.*\n\s+worker \(holders/,
    );
  });

  onPage("an inspection has holders and no allocators", path, "view=heap", async (page) => {
    assert.ok((await page.getByText("static list").count()) > 0);
    assert.equal(await page.getByText(/^(Allocated in|Cost centre)$/).count(), 0);
  });
}
