// The storefront's two pages. A catalogue's text only ever goes into `textContent`.
import { loadPack } from "./driftrec.js";

const PAGE = 30; // items of the catalogue
const WEIGHTS = 10;

const $ = (id) => document.getElementById(id);
const copyOf = (template) => $(template).content.firstElementChild.cloneNode(true);

function showWeights(visitor) {
  const heaviest = Object.entries(visitor.posterior).sort((a, b) => b[1] - a[1]);
  const rows = heaviest.slice(0, WEIGHTS).map(([name, weight]) => {
    const row = copyOf("weight");
    row.querySelector(".name").textContent = name;
    row.querySelector(".share").textContent = `${(100 * weight).toFixed(1)}%`;
    row.querySelector("meter").value = weight;
    return row;
  });
  $("weights").replaceChildren(...rows);
}

/** Set the shop's page up, and return the function that brings it up to date. */
async function shop(pack, visitor) {
  const pictures = new Map(await (await fetch("pictures.json")).json());
  const priced = pack.columns.price?.every((price) => typeof (price ?? 0) === "number");
  const titleOf = (item) => pack.item(item).title ?? item;
  const detailOf = (item) => pack.item(item).category?.join(", ") ?? "";
  let shown = PAGE;
  let searchable;

  function card(item) {
    const node = copyOf("card");
    node.dataset.item = item;
    node.querySelector("strong").textContent = titleOf(item);
    node.querySelector(".detail").textContent = detailOf(item);
    node.querySelector(".price").textContent = pack.item(item).price?.toLocaleString() ?? "";
    if (pictures.has(item)) Object.assign(node.querySelector("img"), { src: pictures.get(item), hidden: false });
    node.onclick = () => {
      visitor.observe(item);
      update();
      scrollTo({ top: 0 });
    };
    return node;
  }

  const list = (id, found) => $(id).replaceChildren(...found.map(({ item }) => card(item)));

  function showCatalogue() {
    const wanted = $("search").value.toLowerCase();
    if (wanted) searchable ??= pack.items.map((item) => `${titleOf(item)} ${detailOf(item)}`.toLowerCase());
    const found = pack.items.filter((_, number) => !wanted || searchable[number].includes(wanted));
    $("catalogue").replaceChildren(...found.slice(0, shown).map(card));
    $("more").hidden = found.length <= shown;
  }

  function update() {
    const { last } = visitor.export();
    $("viewing").textContent = last === null ? "click any item to begin" : `after ${titleOf(last)}`;
    list("recommended", visitor.recommend(10));
    list("path", visitor.sequence(5));
    if (priced) list("worth", visitor.recommend(5, { utility: "price" }));
    showWeights(visitor);
  }

  $("worth-section").hidden = !priced;
  $("search").oninput = () => showCatalogue((shown = PAGE));
  $("more").onclick = () => showCatalogue((shown += PAGE));
  showCatalogue();
  return update;
}

function yourData(visitor) {
  return () => {
    const { log_weights, ...items } = visitor.export();
    $("state").textContent = JSON.stringify({ ...items, log_weights }, null, 2);
    showWeights(visitor);
  };
}

try {
  const pack = await loadPack("shop.pack");
  const visitor = pack.visitor();
  const update = $("state") ? yourData(visitor) : await shop(pack, visitor);
  $("wipe").onclick = () => update(visitor.wipe());
  addEventListener("pageshow", update);
  update();
  [$("status").hidden, $("page").hidden] = [true, false];
} catch (error) {
  $("status").textContent = error.message;
}
