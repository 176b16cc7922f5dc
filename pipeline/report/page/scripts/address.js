// The address of a campaign or a run, as in report.html#campaign=main&run=it0-e1.

function addressOf(campaign, run) {
  return `#${new URLSearchParams(run ? { campaign, run } : { campaign })}`;
}

// Either is null if the address does not name it, as in that of a section.
function readAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  return { campaign: fields.get("campaign") || null, run: fields.get("run") };
}

function goTo(campaign, run) {
  const address = addressOf(campaign, run);
  if (location.hash === address) {
    dispatchEvent(new Event("hashchange")); // The reader may have scrolled away from it.
  } else {
    location.hash = address;
  }
}

function linkTo(campaign, run, label) {
  return make("a", { href: addressOf(campaign, run) }, label);
}

function logAddress(campaign, run) {
  return `campaigns/${encodeURIComponent(campaign)}/runs/${run}/output.log`;
}
