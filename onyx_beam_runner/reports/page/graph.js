// Draws the plan's links between the places that the browser gave its cards.
function setUpGraph(graph) {
  const svg = graph.querySelector("svg");
  const cards = [...graph.querySelectorAll(".card")];

  function link(inlet, origin) {
    const source = document.getElementById(inlet.dataset.from);
    const from = (source.querySelector(".card") ?? source).getBoundingClientRect();
    const to = inlet.getBoundingClientRect();
    const middleOf = (box) => box.left + box.width / 2 - origin.left;
    const [x1, x2] = [middleOf(from), middleOf(to)];
    // It bends only between layers, so it never passes behind a taller card.
    const y1 = source.closest(".layer").getBoundingClientRect().bottom - origin.top;
    const y2 = inlet.closest(".layer").getBoundingClientRect().top - origin.top;
    const end = (inlet.matches(".waypoint") ? to.bottom : to.top) - origin.top;
    const bend = `C${x1},${(y1 + y2) / 2} ${x2},${(y1 + y2) / 2} ${x2},${y2}`;
    const path = document.createElementNS(svg.namespaceURI, "path");
    path.setAttribute("d", `M${x1},${from.bottom - origin.top} V${y1} ${bend} V${end}`);
    path.setAttribute("class", inlet.matches(".skewed") ? "skewed" : inlet.matches(".main") ? "main" : "");
    return path;
  }

  function choose(chosen) {
    for (const card of cards) {
      card.setAttribute("aria-pressed", card === chosen);
      document.getElementById(card.getAttribute("aria-controls")).hidden = card !== chosen;
    }
  }

  for (const card of cards) card.addEventListener("click", () => choose(card));
  const seconds = (card) => Number(card.parentElement.dataset.seconds);
  choose(cards.reduce((a, b) => (seconds(b) > seconds(a) ? b : a)));
  new ResizeObserver(() => {
    const origin = graph.getBoundingClientRect();
    svg.replaceChildren(...[...graph.querySelectorAll("[data-from]")].map((to) => link(to, origin)));
  }).observe(graph);
}

document.querySelectorAll(".graph").forEach(setUpGraph);
