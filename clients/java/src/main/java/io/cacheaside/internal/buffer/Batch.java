package io.cacheaside.internal.buffer;

import io.cacheaside.Row;
import io.cacheaside.internal.protocol.Reply;
import java.util.ArrayList;
import java.util.List;

/** What one claim hands out. */
public record Batch(String name, List<Row> rows) {
  static Batch parse(Reply claim) {
    List<Object> fields = claim.orThrow();
    List<Row> rows = new ArrayList<>();
    for (int at = 1; at < fields.size(); at += 3) {
      Row.Kind kind = "add".equals(claim.text(at + 1)) ? Row.Kind.ADD : Row.Kind.PUT;
      rows.add(new Row((byte[]) fields.get(at), kind, (byte[]) fields.get(at + 2)));
    }
    return new Batch(claim.text(0), List.copyOf(rows));
  }

  /** In milliseconds since 1970, by the server's clock. */
  long born() {
    return Long.parseLong(name.substring(0, name.indexOf('-')));
  }
}
