// A JupyterLab extension that imports nothing, and so needs no build step.
(() => {
  const CPP = "text/x-c++src";
  const IS_CPP = /^\s*%%(cpp\b|cuda\b|writefile .*\.(cpp|cu|cuh|h)[ \t]*(\n|$))/;
  const ENDED = ["restarting", "autorestarting", "terminating", "dead"];
  // The second rule is for a saved widget, of which only an error is left when its kernel is gone.
  const STYLE = `
    .opbook-explorer[data-ended]::before,
    .jp-OutputArea-output.jupyter-widgets:not(:has(*))::after {
      content: "The kernel has restarted or ended. Run this cell again, after the cells above it.";
      display: block;
      padding: 6px 10px;
      color: var(--jp-ui-font-color0);
      border-left: 4px solid var(--jp-warn-color1);
      background: var(--jp-layout-color2);
      font: var(--jp-content-font-size1) var(--jp-content-font-family);
    }
    .opbook-explorer[data-ended] > * { opacity: 0.4; }
    .opbook-explorer[data-ended] .jupyter-widgets-disconnected::before { display: none; }
    .opbook-explorer { container-type: inline-size; }
    @container (width < 680px) {
      .opbook-explorer .widget-gridbox { --opbook-field: 40px; }
      .opbook-explorer .widget-gridbox .widget-text input { padding: 0 2px; appearance: textfield; }
      .opbook-explorer .widget-gridbox input::-webkit-inner-spin-button { display: none; }
    }`;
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

  // Outside a text field the notebook takes keys for commands: "m" makes the cell Markdown.
  function keepKeys({ target }) {
    if (target.closest(".opbook-explorer")) target.dataset.lmSuppressShortcuts = "true";
  }

  function endExplorers(notebook) {
    for (const cell of notebook.widgets) {
      for (const explorer of cell.outputArea?.node.querySelectorAll(".opbook-explorer") ?? []) {
        explorer.dataset.ended = "";
        for (const part of explorer.children) part.inert = true;
      }
    }
  }

  // A check's request carries the cells' text, so that it notices an answer that was not run.
  function sendCellsWithChecks(notebook, kernel) {
    const send = kernel.requestExecute.bind(kernel);
    kernel.requestExecute = (content, disposeOnDone, metadata) => {
      if (!metadata?.nbgrader?.grade) return send(content, disposeOnDone, metadata);
      const code = [...notebook.model.cells].filter((cell) => cell.type === "code");
      const cells = code.map((cell) => cell.sharedModel.getSource());
      return send(content, disposeOnDone, { ...metadata, opbook: { cells } });
    };
  }

  function followKernel(notebook, context) {
    const meet = () => {
      const kernel = context.session?.kernel;
      if (kernel) once(kernel, () => sendCellsWithChecks(notebook, kernel));
    };
    context.kernelChanged.connect(() => (endExplorers(notebook), meet()));
    context.statusChanged.connect((_, status) => ENDED.includes(status) && endExplorers(notebook));
    meet();
  }

  function follow(notebook, context) {
    const highlightAll = () => {
      for (const cell of notebook.model?.cells ?? []) {
        if (cell.type === "code") once(cell, () => highlight(notebook, cell));
      }
    };
    notebook.model.cells.changed.connect(highlightAll);
    highlightAll();
    notebook.node.addEventListener("load", (event) => describe(notebook, event.target), true);
    for (const image of notebook.node.querySelectorAll("img")) describe(notebook, image);
    notebook.node.addEventListener("focusin", keepKeys);
    followKernel(notebook, context);
  }

  const plugin = {
    id: "opbook:lessons",
    autoStart: true,
    activate(app) {
      document.head.appendChild(document.createElement("style")).textContent = STYLE;
      const followAll = () => {
        for (const { content, context } of app.shell.widgets("main")) {
          if (content?.model?.cells) once(content, () => follow(content, context.sessionContext));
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
