package consumer;

import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.springframework.stereotype.Component;

/** Stands for a table, and counts its queries. */
@Component
class Database {
  final AtomicInteger queries = new AtomicInteger();
  private final Map<Long, Shop> rows = new ConcurrentHashMap<>();

  Shop find(long id) {
    return findAll(List.of(id)).get(id);
  }

  Map<Long, Shop> findAll(List<Long> ids) {
    queries.incrementAndGet();
    return ids.stream().filter(rows::containsKey).collect(Collectors.toMap(id -> id, rows::get));
  }

  Shop rename(long id, String name) {
    return rows.compute(id, (same, old) -> new Shop(id, name, old == null ? 1 : old.version() + 1));
  }

  Stream<Long> streamIds() {
    return rows.keySet().stream();
  }
}
