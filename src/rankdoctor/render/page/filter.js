// Shows only the rows of the hosts whose names hold the box's text. The address's fragment fills the box.
const box = document.getElementById("host");
function filter() {
  for (const row of document.querySelectorAll("[data-hosts]")) {
    row.hidden = !row.dataset.hosts.includes(box.value.trim());
  }
}
function follow() {
  box.value = decodeURIComponent(location.hash.slice(1));
  filter();
}
if (box) {
  box.addEventListener("input", filter);
  addEventListener("hashchange", follow);
  follow();
}
