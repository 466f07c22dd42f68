/** Reads what packing.py wrote into the element: a value, and columns of integers by name. */
async function unpack(id) {
  const text = atob(byId(id).textContent);
  const packed = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) packed[at] = text.charCodeAt(at);
  const stream = new Response(packed).body.pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());

  let offset = bytes.indexOf(10) + 1;
  const [value, shapes] = JSON.parse(new TextDecoder().decode(bytes.subarray(0, offset)));
  const columns = {};
  for (const [name, width, length] of shapes) {
    columns[name] = joinPlanes(bytes.subarray(offset, (offset += width * length)), width, length);
  }
  return [value, columns];
}

function joinPlanes(planes, width, length) {
  const column = new Float64Array(length);
  for (let at = 0; width && at < length; at++) {
    let zigzag = 0;
    for (let plane = width - 1; plane >= 0; plane--) zigzag = zigzag * 256 + planes[plane * length + at];
    column[at] = planes[at] & 1 ? -(zigzag + 1) / 2 : zigzag / 2;
  }
  return column;
}
