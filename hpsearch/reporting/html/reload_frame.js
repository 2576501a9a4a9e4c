// A page with auto-reload polls for updates by loading its own file in a hidden frame (see pollForUpdate in main.js).
// In that frame, this script posts the data and the overview to the parent window and stops the rest from loading.
if (window.parent !== window && location.search.startsWith("?reload")) {
  const dataElement = document.getElementById("data");
  const message = {
    packedData: dataElement.textContent,
    overviewHtml: document.getElementById("overview").innerHTML,
    autoReload: dataElement.dataset.autoReload === "true",
  };
  window.parent.postMessage(message, "*");
  window.stop();
}
