// A small client of rdmad, made from its .proto files.
import {once} from 'node:events';
import {promisify} from 'node:util';

import grpc from '@grpc/grpc-js';
import protoLoader from '@grpc/proto-loader';

const PIECE_BYTES = 1 << 20;  // gRPC takes at most 4 MiB at a time.
const CALL_TIMEOUT_MS = 30_000;

// What the client makes is deleted when it closes, or when its process ends.
export class Client {
  #api;
  #target;
  #stubs = {};
  #metadata = new grpc.Metadata();
  #session;

  static async connect(socket, protoFolder) {
    const files = ['directory', 'endpoints', 'messages', 'resources'];
    const definition = await protoLoader.load(
        files.map((name) => `rdmad/v1/${name}.proto`),
        // Handles and incarnations have 64 bits, which a Number cannot hold.
        {includeDirs: [protoFolder], longs: String, enums: String, defaults: true, oneofs: true});
    const client = new Client();
    client.#api = grpc.loadPackageDefinition(definition).rdmad.v1;
    client.#target = `unix:${socket}`;

    client.#session = client.#stub('Endpoints').openSession();
    client.#session.on('error', () => {});  // Later calls report it.
    const [{token}] = await once(client.#session, 'data');
    client.#metadata.set('rdmad-session', token);
    return client;
  }

  // As in call('Directory', 'resolve', {group, name}).
  call(service, method, request) {
    const stub = this.#stub(service);
    const options = {deadline: Date.now() + CALL_TIMEOUT_MS};
    return promisify(stub[method]).call(stub, request, this.#metadata, options);
  }

  // Yields {kind, member} for the present members, and then for each change. After a
  // {kind: 'SNAPSHOT'}, forget what came before.
  async * watch(group) {
    const stream = this.#stub('Directory').watch({group}, this.#metadata);
    stream.on('error', () => {});  // The loop throws it, unless it is our own cancellation.
    try {
      for await (const response of stream) {
        if (response.snapshotBegin) yield {kind: 'SNAPSHOT'};
        yield* response.changes;
      }
    } finally {
      stream.cancel();
    }
  }

  async open(group, name) {
    const stream = this.#stub('Messages').exchange();
    stream.write({open: {group, name}});
    const [{opened}] = await once(stream, 'data');
    return new Endpoint(stream, opened.sendCredit);
  }

  close() {
    this.#session.end();
    for (const stub of Object.values(this.#stubs)) stub.close();
  }

  #stub(service) {
    this.#stubs[service] ??= new this.#api[service](this.#target, grpc.credentials.createInsecure());
    return this.#stubs[service];
  }
}

class Endpoint {
  #stream;
  #credit;
  #sends = new Map();  // By number, until their outcomes.
  #numbered = 0;
  #unwritten = [];     // Messages that wait for credit.
  #receives = [];
  #arriving = null;
  #failure = null;

  constructor(stream, credit) {
    this.#stream = stream;
    this.#credit = credit;
    stream.on('data', ({kind, piece, outcome}) => {
      if (kind === 'piece') this.#onPiece(piece);
      if (kind === 'outcome') this.#onOutcome(outcome);
    });
    stream.on('error', (error) => this.#fail(error));
  }

  // `peer` is {name}, or the peer of a received message. Resolves once the receiver has it.
  send(peer, data) {
    return new Promise((resolve, reject) => {
      if (this.#failure) throw this.#failure;
      this.#sends.set(String(++this.#numbered), {resolve, reject});
      this.#unwritten.push({peer, data});
      this.#write();
    });
  }

  // Resolves to {peer, data}.
  receive() {
    return new Promise((resolve, reject) => {
      if (this.#failure) throw this.#failure;
      this.#receives.push({resolve, reject});
      this.#stream.write({credit: 1});
    });
  }

  // Await the sends first.
  async close() {
    if (this.#failure) return;
    this.#fail(new Error('the endpoint is closed'));
    this.#stream.end();
    await once(this.#stream, 'end');
  }

  #write() {
    for (; this.#credit > 0 && this.#unwritten.length > 0; --this.#credit) {
      const {peer, data} = this.#unwritten.shift();
      this.#stream.write({piece: {peer, size: data.length, data: data.subarray(0, PIECE_BYTES)}});
      for (let at = PIECE_BYTES; at < data.length; at += PIECE_BYTES) {
        this.#stream.write({piece: {data: data.subarray(at, at + PIECE_BYTES)}});
      }
    }
  }

  #onOutcome({number, status}) {
    if (this.#failure) return;
    const {resolve, reject} = this.#sends.get(number);
    this.#sends.delete(number);
    if (status?.code) {
      reject(Object.assign(new Error(status.message), {code: status.code}));
    } else {
      resolve();
    }
    ++this.#credit;
    this.#write();
  }

  #onPiece({peer, size, data}) {
    if (this.#failure) return;
    const message = this.#arriving ??= {peer, data: Buffer.alloc(Number(size)), filled: 0};
    message.filled += data.copy(message.data, message.filled);
    if (message.filled < message.data.length) return;
    this.#arriving = null;
    this.#stream.write({confirm: 1});  // Only now does the sender hear of success.
    this.#receives.shift().resolve({peer: message.peer, data: message.data});
  }

  #fail(error) {
    this.#failure ??= error;
    for (const {reject} of [...this.#sends.values(), ...this.#receives]) reject(error);
  }
}
