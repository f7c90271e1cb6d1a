package io.cacheaside.internal.read;

import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.function.Function;
import java.util.function.Supplier;

/** A loader, for one key or many. A key that it leaves out has no row. */
public interface Source<V> {
  Map<String, V> load(List<String> keys);

  static <V> Source<V> of(Supplier<? extends V> loader) {
    Objects.requireNonNull(loader, "loader");
    return keys -> Collections.singletonMap(keys.get(0), loader.get());
  }

  /** Lets a loader deal in ids. */
  static <K, V> Source<V> of(Map<String, K> ids, Function<List<K>, Map<K, V>> loader) {
    Objects.requireNonNull(loader, "loader");
    return keys -> {
      Map<K, V> rows = loader.apply(keys.stream().map(ids::get).toList());
      Objects.requireNonNull(rows, "the loader returned null, not a map");
      Map<String, V> values = new HashMap<>();
      keys.forEach(key -> values.put(key, rows.get(ids.get(key))));
      return values;
    };
  }
}
