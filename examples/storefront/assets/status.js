// Shows in the footer what the cache did with the page, or with its latest fragment.

function show(timings) {
  const value = (name) => timings.find((timing) => timing.name === name)?.description;
  const served = value("cache");
  if (!served) return;
  const footer = document.querySelector("footer");
  footer.querySelector("#cache").textContent = footer.dataset.served = served;
  footer.querySelector("#queries").textContent = value("queries");
  for (const note of footer.querySelectorAll("[data-for]")) {
    note.hidden = !note.dataset.for.split(" ").includes(served);
  }
  footer.hidden = false;
}

show(performance.getEntriesByType("navigation")[0].serverTiming ?? []);

document.addEventListener("htmx:after:swap", ({ detail }) => {
  const header = detail.ctx.response.headers.get("Server-Timing") ?? "";
  show([...header.matchAll(/(\w+);desc=([\w-]+)/g)].map(([, name, description]) => ({ name, description })));
});
