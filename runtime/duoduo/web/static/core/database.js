// The browser's own database, for what must outlast a tab and is too large for localStorage.

const TABLES = ["outbox", "draft files"];
let opening;

export function everything(table) {
  return transact(table, "readonly", (rows) => rows.getAll());
}

export function get(table, key) {
  return transact(table, "readonly", (rows) => rows.get(key));
}

export function put(table, key, value) {
  return transact(table, "readwrite", (rows) => rows.put(value, key));
}

export function remove(table, key) {
  return transact(table, "readwrite", (rows) => rows.delete(key));
}

async function transact(table, mode, ask) {
  opening ??= open();
  const transaction = (await opening).transaction(table, mode);
  const asked = ask(transaction.objectStore(table));
  transaction.commit();
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve(asked.result);
    transaction.onabort = () => reject(transaction.error);
  });
}

function open() {
  return new Promise((resolve, reject) => {
    const asked = indexedDB.open("duoduo");
    asked.onupgradeneeded = () => TABLES.forEach((name) => asked.result.createObjectStore(name));
    asked.onsuccess = () => resolve(asked.result);
    asked.onerror = () => reject(asked.error);
  });
}
