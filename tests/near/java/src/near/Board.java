package near;

import java.io.IOException;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.HashMap;
import java.util.Map;
import java.util.stream.IntStream;
import java.util.stream.LongStream;

/** The shared memory that board.py describes. */
final class Board {
  static final int HARNESS = 0;

  private static final VarHandle CELL =
      MethodHandles.byteBufferViewVarHandle(long[].class, ByteOrder.nativeOrder());

  private final Map<String, Integer> lines = new HashMap<>();
  private final ByteBuffer cells;
  private final int columns;
  private final int column;

  Board(String path, int column) throws IOException {
    Files.readAllLines(Path.of(path + ".lines")).forEach(name -> lines.put(name, lines.size()));
    try (var file =
        FileChannel.open(Path.of(path), StandardOpenOption.READ, StandardOpenOption.WRITE)) {
      cells = file.map(FileChannel.MapMode.READ_WRITE, 0, file.size());
    }
    this.columns = cells.capacity() / Long.BYTES / lines.size();
    this.column = column;
  }

  long get(String line, int whose) {
    return (long) CELL.getVolatile(cells, offset(line, whose));
  }

  void set(String line, long number) {
    CELL.setVolatile(cells, offset(line, column), number);
  }

  void add(String line, long number) {
    set(line, get(line, column) + number);
  }

  int size(String family) {
    return (int) lines.keySet().stream().filter(line -> line.startsWith("floor " + family)).count();
  }

  long version(String family, int id) {
    return all("source " + family + " " + id).sum();
  }

  long change(String family, int id) {
    add("source " + family + " " + id, 1);
    return version(family, id);
  }

  long floor(String family, int id) {
    return all("floor " + family + " " + id).max().orElseThrow();
  }

  void raiseFloor(String family, int id, long version) {
    set("floor " + family + " " + id, Math.max(version, floor(family, id)));
  }

  private LongStream all(String line) {
    return IntStream.range(0, columns).mapToLong(whose -> get(line, whose));
  }

  private int offset(String line, int whose) {
    return (lines.get(line) * columns + whose) * Long.BYTES;
  }
}
