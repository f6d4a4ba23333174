// Runs `typedtensor lsp` in the interpreter that is selected for the workspace.

const { PythonExtension } = require("@vscode/python-extension");
const vscode = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

async function restart(environments) {
  await deactivate();
  const selected = environments.getActiveEnvironmentPath();
  const command = (await environments.resolveEnvironment(selected))?.executable.uri?.fsPath ?? selected.path;
  const options = vscode.workspace.getConfiguration("typedtensor").get("arguments");
  // -P keeps the project's files from being imported in place of Python's.
  const server = { command, args: ["-P", "-m", "typedtensor", "lsp", ...options] };
  const documentSelector = ["file", "untitled"].map((scheme) => ({ scheme, language: "python" }));
  client = new LanguageClient("typedtensor", server, { documentSelector });
  await client.start();
}

async function activate(context) {
  const { environments } = await PythonExtension.api();
  // One restart at a time. The client shows its own failures, and the next restart may mend them.
  let started = Promise.resolve();
  const start = () => (started = started.then(() => restart(environments)).catch(console.error));
  context.subscriptions.push(
    environments.onDidChangeActiveEnvironmentPath(start),
    vscode.workspace.onDidChangeConfiguration((change) => change.affectsConfiguration("typedtensor") && start()),
  );
  await start();
}

async function deactivate() {
  if (client?.isRunning()) await client.stop();
}

module.exports = { activate, deactivate };
