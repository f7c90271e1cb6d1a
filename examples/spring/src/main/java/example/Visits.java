package example;

import io.cacheaside.Buffer;
import io.cacheaside.BufferWorker;
import io.cacheaside.Cacheaside;
import javax.sql.DataSource;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.stereotype.Service;

/** Counts each shop's views in Redis. However many there are, they cost one row a second. */
@Service
class Visits {
  private final JdbcTemplate db;
  private final Buffer buffer;

  Visits(JdbcTemplate db, Cacheaside cache) {
    this.db = db;
    buffer = cache.buffer("shop-views");
  }

  public void count(long shop) {
    buffer.add(shop, 1);
  }

  /** What has been saved. The worker evicts it after each save. */
  @Cacheable(cacheNames = "views", sync = true)
  public long total(long shop) {
    return db.queryForObject(
        "select coalesce(sum(views), 0) from shop_views where shop_id = ?", Long.class, shop);
  }

  /** The function runs in the worker's transaction, so a batch is counted once. */
  public BufferWorker worker(DataSource dataSource) {
    return buffer.worker(
        dataSource,
        rows ->
            db.batchUpdate(
                "insert into shop_views values (?, ?) on duplicate key update views = views + values(views)",
                rows.stream()
                    .map(row -> new Object[] {Long.parseLong(row.id()), row.sum()})
                    .toList()));
  }
}
