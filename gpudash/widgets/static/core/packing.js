// Reads what `analysis/packing.py` writes. Columns become Float64Arrays.

const LENGTH_BYTES = 4;

/** @param {DataView | Uint8Array} packed */
export async function unpackColumns(packed) {
  const inflated = new Blob([/** @type {any} */ (packed)]).stream().pipeThrough(new DecompressionStream("deflate"));
  const data = new Uint8Array(await new Response(inflated).arrayBuffer());
  let offset = LENGTH_BYTES + new DataView(data.buffer).getUint32(0, true);
  return JSON.parse(new TextDecoder().decode(data.subarray(LENGTH_BYTES, offset)), (_, value) => {
    if (!value?.$column) return value;
    const [length, width, base, isRising] = value.$column;
    const column = new Float64Array(length);
    for (let plane = 0; plane < width; plane++, offset += length) {
      const weight = 256 ** plane;
      for (let row = 0; row < length; row++) column[row] += weight * data[offset + row];
    }
    for (let row = 0; row < length; row++) column[row] += isRising && row ? column[row - 1] : base;
    return column;
  });
}
