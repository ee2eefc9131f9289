// Runs in the studio's page. It makes every edit of the graph in each app, and returns what has gone wrong.

globalThis.editAll = async (apps) => {
  const { post } = await import("/console/api.js");
  const { parse, readApp } = await import("/console/studio/model.js");
  const { addSink, addStep, remove } = await import("/console/studio/rewiring.js");

  const wiring = (parts) => parts.map(({ kind, inputs }) => `${kind} ${inputs}`).join("; ");
  const commentsOf = (text) => text.match(/(?<=^|\s)# .*/g) ?? [];
  const faults = [];
  let edits = 0;

  for (const { name, text } of apps) {
    const expect = (holds, what, edited) => holds || faults.push(`${name}: ${what}\n${edited}`);
    const check = (text) => post(["studio", "apps", "new", "check"], { text });
    const { outline, mistakes } = await check(text);
    if (!outline) return { faults: [`${name}: ${mistakes[0].message}`] };
    if (!readApp(text)) return { faults: [`${name}: ${parse(text).errors[0].message}`] };
    const { parts } = readApp(text);
    const named = (nodes) => nodes.map(({ name, inputs }) => `${name} ${inputs}`).join("; ");
    expect(named(parts) === named(outline.nodes), `the graph is ${named(parts)}, not ${named(outline.nodes)}`, "");

    for (const [at, part] of parts.entries()) {
      if (part.section !== "sources" && part.owner === undefined) {
        const shorter = remove(text, at);
        expect(readApp(shorter).parts.length < parts.length, `${part.name} is not removed`, shorter);
      }
      if (!part.hasStream || part.kind === "ledger") continue;
      for (const add of [
        () =>
          addStep(text, at, { kind: "filter", name: "", settings: "1 IN (1, 2)", isStateful: false, isBranch: false }),
        () =>
          addStep(text, at, { kind: "set", name: "added", settings: "x: 1\ny: 2", isStateful: true, isBranch: true }),
        () => addSink(text, at, "added", "columns:\n  - one: 1"),
      ]) {
        edits += 1;
        const added = add();
        const { mistakes, outline } = await check(added.text);
        expect(mistakes.length === 0, `after ${part.name}: ${mistakes[0]?.message}`, added.text);
        expect(
          !outline || String(outline.nodes[added.at].inputs) === String(at),
          `${part.name} is not read`,
          added.text,
        );
        const back = remove(added.text, added.at);
        expect(wiring(readApp(back).parts) === wiring(parts), `the wiring after ${part.name} is not as it was`, back);
        expect(String(commentsOf(back)) === String(commentsOf(text)), `comments after ${part.name} are lost`, back);
      }
    }
  }
  return { edits, faults };
};
