// A JupyterLab extension that imports nothing, and so needs no build step.
(() => {
  const CPP = "text/x-c++src";
  const IS_CPP = /^\s*%%(cpp\b|cuda\b|writefile .*\.(cpp|cu|cuh|h)[ \t]*(\n|$))/;
  const followed = new WeakSet();

  function once(thing, action) {
    if (!followed.has(thing)) followed.add(thing), action();
  }

  function highlight(notebook, cell) {
    const update = () => {
      if (IS_CPP.test(cell.sharedModel.getSource())) cell.mimeType = CPP;
      else if (cell.mimeType === CPP) cell.mimeType = notebook.codeMimetype;
    };
    cell.contentChanged.connect(update);
    // The notebook sets every cell's type again when its kernel starts.
    cell.mimeTypeChanged.connect(() => queueMicrotask(update));
    update();
  }

  // JupyterLab reads an image's size from its metadata, but not its alt text.
  function describe(notebook, image) {
    const area = notebook.widgets.find((cell) => cell.node.contains(image))?.outputArea;
    const index = area?.widgets.findIndex((output) => output.node.contains(image)) ?? -1;
    const alt = index < 0 ? null : area.model.get(index)?.metadata["image/png"]?.alt;
    if (alt) image.alt = alt;
  }

  function follow(notebook) {
    const highlightAll = () => {
      for (const cell of notebook.model?.cells ?? []) {
        if (cell.type === "code") once(cell, () => highlight(notebook, cell));
      }
    };
    notebook.model.cells.changed.connect(highlightAll);
    highlightAll();
    notebook.node.addEventListener("load", (event) => describe(notebook, event.target), true);
    for (const image of notebook.node.querySelectorAll("img")) describe(notebook, image);
  }

  const plugin = {
    id: "opbook:lessons",
    autoStart: true,
    activate(app) {
      const followAll = () => {
        for (const { content } of app.shell.widgets("main")) {
          if (content?.model?.cells) once(content, () => follow(content));
        }
      };
      app.shell.currentChanged?.connect(followAll);
      app.restored.then(followAll);
    },
  };

  // The two functions that JupyterLab asks of a prebuilt extension's container.
  (window._JUPYTERLAB ??= {}).opbook = {
    init() {},
    get: async () => () => ({ __esModule: true, default: plugin }),
  };
})();
