// For the benchmark: prints the nodes of the flame graph, and the milliseconds until it is drawn, from
// the arrival of the answer and from the start of the navigation.

import { inBrowser, url } from "./session.js";

await inBrowser(async ({ page }) => {
  for (let run = 0; run < 5; run++) {
    await page.goto(url, { waitUntil: "commit" });
    const figures = await page.waitForFunction(() => {
      const nodes = document.getElementById("flame")?.dataset.nodes;
      const answer = performance
        .getEntriesByType("resource")
        .find((it) => it.name.includes("v1/flame"));
      return (
        nodes && [nodes, performance.now() - answer.responseStart, performance.now()].join(" ")
      );
    });
    console.log(await figures.jsonValue());
  }
});
