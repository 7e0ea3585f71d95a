// Creates resources, waits for a member of a group, and has it echo two messages.
import {randomBytes} from 'node:crypto';

import {Client} from './rdmad.js';

const [protoFolder, socket, path] = process.argv.slice(2);
if (!path?.includes('/')) {
  console.error('Usage: node main.js PROTO_FOLDER CLIENT_SOCKET GROUP/NAME');
  process.exit(2);
}
const [group, name] = path.split('/');

try {
  const client = await Client.connect(socket, protoFolder);

  const domain = await client.call('Resources', 'createProtectionDomain', {name: 'example'});
  const vector = await client.call(
      'Resources', 'createAddressVector',
      {name: 'peers', protectionDomain: {handle: domain.handle}, followGroup: group});
  console.log(`the vector ${vector.name} follows ${vector.group} on a ${domain.deviceKind} device`);

  for await (const {kind, member} of client.watch(group)) {
    if (kind === 'SNAPSHOT') console.log(`watching ${group}`);
    if (kind === 'KIND_JOINED' && member.name === name) break;
  }
  console.log(`${name} has joined`);

  const endpoint = await client.open(group, `node-${process.pid}`);
  for (const data of [Buffer.from('hello'), randomBytes(5 << 20)]) {
    await endpoint.send({name}, data);
    const answer = await endpoint.receive();
    const verdict = answer.data.equals(data) ? 'the same' : 'other';
    console.log(`${answer.peer.name} answered with ${verdict} ${answer.data.length} bytes`);
  }
  await endpoint.close();
  client.close();
} catch (error) {
  console.error(error.message);
  process.exit(1);
}
