package io.cacheaside.internal.read;

import static java.util.concurrent.CompletableFuture.completedFuture;

import io.cacheaside.internal.runtime.Logging;
import java.util.Collections;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import java.util.function.Supplier;
import org.springframework.util.Assert;

/** A loader, for one key or many. A key that it leaves out has no row. */
public interface Source<V> {
  CompletableFuture<Map<String, V>> load(List<String> keys);

  static <V> Source<V> of(Supplier<? extends V> loader) {
    Objects.requireNonNull(loader, "loader");
    return keys -> completedFuture(Collections.singletonMap(keys.get(0), loader.get()));
  }

  /** Lets a loader deal in ids. */
  static <K, V> Source<V> of(Map<String, K> ids, Function<List<K>, Map<K, V>> loader) {
    Objects.requireNonNull(loader, "loader");
    return keys -> {
      Map<K, String> asked = new LinkedHashMap<>();
      keys.forEach(key -> asked.put(ids.get(key), key));
      Map<K, V> rows = loader.apply(List.copyOf(asked.keySet()));
      Objects.requireNonNull(rows, "the loader returned null, not a map");
      Map<String, V> values = new HashMap<>();
      rows.forEach(
          (id, row) -> {
            // With an id of another type, every row would be cached as missing.
            Assert.state(
                asked.containsKey(id),
                () ->
                    "The loader returned an id that it was not asked for: "
                        + Logging.quote("" + id));
            values.put(asked.get(id), row);
          });
      return completedFuture(values);
    };
  }

  static <V> Source<V> ofFuture(Supplier<? extends CompletableFuture<? extends V>> loader) {
    return keys -> loader.get().thenApply(value -> Collections.singletonMap(keys.get(0), value));
  }
}
