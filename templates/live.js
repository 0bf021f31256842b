// Keeps a plan's progress current, for as long as the server marks it as live.
async function follow(panel) {
  while (panel.querySelector("[data-live]")) {
    await new Promise((resume) => setTimeout(resume, 2000));
    if (document.hidden) continue;
    try {
      const answer = await fetch(location.origin + panel.dataset.source);
      if (!answer.ok) throw new Error(answer.statusText);
      const fresh = await answer.text();
      // Someone who is using the panel keeps their place.
      if (!panel.contains(document.activeElement)) panel.innerHTML = fresh;
      panel.classList.remove("stale");
    } catch {
      panel.classList.add("stale");
    }
  }
}
document.querySelectorAll("[data-source]").forEach(follow);
