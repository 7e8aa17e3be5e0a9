const byId = (id) => document.getElementById(id);
const folded = (text) => text.normalize("NFKC").toLowerCase();
const cards = [...document.querySelectorAll("article")].map((card) => {
  const texts = [...card.querySelectorAll(".found")].map((part) => part.textContent);
  return { card, text: folded(texts.join(" ")), percent: Number(card.dataset.percent ?? 0) };
});

function filter() {
  // From the start of a word, so that "man" does not find "woman".
  const literal = (word) => word.replace(/[^\w]/g, "\\$&");
  const words = folded(byId("filter").value).split(/\s+/);
  const patterns = words.map((word) => RegExp(`(?<![a-z])${literal(word)}`));
  const least = Number(byId("least").value), most = Number(byId("most").value || 100);
  for (const { card, text, percent } of cards) {
    card.hidden = percent < least || percent > most || !patterns.every((each) => each.test(text));
    if (card.hidden && card.contains(player)) stop();
  }
  const shown = cards.filter(({ card }) => !card.hidden).length;
  byId("count").value = `${shown} of ${cards.length} clips`;
}

function sort() {
  const direction = Number(byId("order").value);
  const sorted = [...cards].sort((a, b) => direction * (a.percent - b.percent));
  document.querySelector("main").append(...sorted.map(({ card }) => card));
}

// One player moves from card to card, since a browser allows a page only so many.
const player = byId("player").content.firstElementChild.cloneNode(true);
const video = player.querySelector("video"), problem = player.querySelector(".warning");
let untried = [], startSeconds = 0;

function play(card, seconds) {
  card.querySelector(".pictures").append(player);
  untried = JSON.parse(card.dataset.sources);
  startSeconds = seconds;
  tryNextSource();
  player.scrollIntoView({ block: "nearest" });
}

function tryNextSource() {
  video.hidden = !untried.length;
  problem.hidden = !video.hidden;
  if (video.hidden) video.pause();
  else video.src = `${untried.shift()}#t=${startSeconds}`;
}

function stop() {
  video.removeAttribute("src");
  video.load();
  player.remove();
}

video.addEventListener("error", tryNextSource);
// A browser that lacks only the picture's codec would play the sound alone, with no error.
video.addEventListener("loadeddata", () => video.videoWidth || tryNextSource());
player.querySelector("button").addEventListener("click", stop);
document.querySelector("main").addEventListener("click", ({ target }) => {
  const button = target.closest("button[data-start]");
  if (button) play(button.closest("article"), Number(button.dataset.start));
});
for (const id of ["filter", "least", "most"]) byId(id).addEventListener("input", filter);
byId("order").addEventListener("change", sort);
filter();
if (byId("order").selectedIndex) sort(); // A browser keeps the choice over a reload.
