// Unpacking the data, drawing the page, and following its address.

async function unpack() {
  const bytes = Uint8Array.from(atob(byId("data").textContent), (character) => character.charCodeAt(0));
  const text = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(text).json();
}

// That of the best run.
function firstCampaign(report) {
  return report.found.find((campaign) => campaign !== null) ?? report.campaigns[0].id;
}

function isInView(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return top >= 0 && bottom <= innerHeight;
}

function followAddress(report) {
  const { campaign, run } = readAddress();
  if (campaign === null) {
    const section = byId(location.hash.slice(1));
    if (!section || !openedCampaign) showCampaign(report.campaigns, firstCampaign(report), null);
    section?.scrollIntoView(); // Drawing the plots has moved it.
    return;
  }
  const isAnother = campaign !== openedCampaign?.id;
  showCampaign(report.campaigns, campaign, run);
  // Choosing a run in a plot must not move that plot away from under the pointer.
  if (isAnother || !run || !isInView(byId("run"))) {
    byId("campaign").scrollIntoView();
    byId("title").focus({ preventScroll: true });
  }
}

async function start() {
  const report = await unpack();
  document.querySelectorAll(".advice .command").forEach(addCopyButton);
  document.querySelectorAll(".found .command").forEach((box) => box.replaceWith(rerunBox(box.textContent)));
  showSolver(report);
  showSettings(report);
  showCost(report);
  activateTable();
  followAddress(report);
  addEventListener("hashchange", () => followAddress(report));
  // A link to where the page already is changes no address.
  addEventListener("click", ({ target }) => {
    if (target.closest("a")?.href === location.href) followAddress(report);
  });
  document.body.dataset.ready = "true";
}

start();
