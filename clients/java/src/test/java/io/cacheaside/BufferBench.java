package io.cacheaside;

import static io.cacheaside.Markdown.decimal;
import static io.cacheaside.Markdown.header;
import static io.cacheaside.Markdown.row;

import io.cacheaside.internal.runtime.Deadline;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.BiConsumer;
import java.util.regex.Pattern;
import java.util.stream.IntStream;
import org.redisson.Redisson;
import org.redisson.api.RMap;
import org.redisson.api.RedissonClient;
import org.redisson.api.map.MapWriter;
import org.redisson.api.map.WriteMode;
import org.redisson.api.options.MapOptions;
import org.redisson.client.codec.StringCodec;
import org.redisson.config.Config;
import org.springframework.data.redis.connection.RedisClusterConfiguration;
import org.springframework.data.redis.serializer.RedisSerializer;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.util.Assert;
import redis.clients.jedis.exceptions.JedisClusterException;
import redis.clients.jedis.exceptions.JedisRedirectionException;

/**
 * Prints Markdown tables of write-behind beside Redisson's, and of a filter after a failover. Both
 * write-behinds have their default settings, and a function that counts rows in place of a
 * database.
 */
final class BufferBench {
  private static final int THREADS = 16;
  private static final int MILLION = 1_000_000;

  /** Redisson drains far more slowly than it takes writes, so it gets this many at a time. */
  private static final int REDISSON_SLICE = 10_000;

  private static final Duration LONGEST_RUN = Duration.ofSeconds(60);
  private static final Pattern CPU = Pattern.compile("used_cpu_(?:sys|user):([\\d.]+)");

  private final Server server = Server.standalone();
  private final List<String> goals = new ArrayList<>();
  private final AtomicLong rows = new AtomicLong();

  /** The ids of each generation, to compare with its rows. */
  private final Map<String, Set<String>> generations = new HashMap<>();

  private record Run(int writes, double cpuMicros, long rows) {
    void print(String name) {
      row(name, writes, decimal(cpuMicros), ratio(rows / (double) writes, 4));
    }
  }

  private BufferBench() {}

  public static void main(String[] args) {
    BufferBench bench = new BufferBench();
    bench.ours(100, 2000);
    bench.redisson(100, 2000);
    header(
        "write-behind in Java, %d threads".formatted(THREADS),
        "writes, stopping after %d s".formatted(LONGEST_RUN.toSeconds()),
        "Redis's CPU a write, draining included, µs",
        "database rows a write");
    bench.compare("100 hot keys", 100, 100_000);
    bench.compare("cold keys", MILLION, MILLION);
    System.out.println();
    bench.failover();
    header("write-behind and the filter in Java", "measured", "goal");
    bench.goals.forEach(System.out::println);
    System.out.println();
    System.exit(0);
  }

  private void compare(String name, int keys, int writes) {
    Run ours = ours(keys, writes);
    long distinct = generations.values().stream().mapToLong(Set::size).sum();
    Run theirs = redisson(keys, writes);
    ours.print(name + ", cacheaside");
    theirs.print(name + ", Redisson `RMap`");
    goal(
        name + ": Redis's CPU a write, against Redisson's",
        ratio(ours.cpuMicros / theirs.cpuMicros, 2) + "x",
        "at most 0.5x");
    goal(
        name + ": database rows an id and generation",
        ratio(ours.rows / (double) distinct, 2),
        "at most 1");
  }

  private Run ours(int keys, int writes) {
    generations.clear();
    try (Cacheaside cache =
        Cacheaside.builder(Library.LETTUCE.factory(LinkFixture.at(server)))
            .timeout(Setup.PATIENT)
            .build()) {
      Buffer buffer = cache.buffer("rows");
      BufferWorker worker = buffer.worker(this::count);
      worker.start();
      return run(keys, writes, writes, buffer::put, worker::flush);
    }
  }

  private synchronized void count(List<Row> batch, String name) {
    Set<String> ids =
        generations.computeIfAbsent(
            name.substring(0, name.lastIndexOf('-')), same -> new HashSet<>());
    batch.forEach(row -> ids.add(row.id()));
    rows.addAndGet(batch.size());
  }

  private Run redisson(int keys, int writes) {
    Config config = new Config();
    config.useSingleServer().setAddress("redis://" + server.address());
    RedissonClient client = Redisson.create(config);
    MapWriter<String, String> writer =
        new MapWriter<>() {
          @Override
          public void write(Map<String, String> batch) {
            rows.addAndGet(batch.size());
          }

          @Override
          public void delete(Collection<String> ids) {
            throw new UnsupportedOperationException();
          }
        };
    RMap<String, String> map =
        client.getMap(
            MapOptions.<String, String>name("rows")
                .codec(StringCodec.INSTANCE)
                .writer(writer)
                .writeMode(WriteMode.WRITE_BEHIND)
                // Its documented defaults. These options leave both at 0, and it then saves only
                // when its queue is empty.
                .writeBehindBatchSize(50)
                .writeBehindDelay(1000));
    Run run = run(keys, writes, REDISSON_SLICE, map::fastPut, this::awaitRedisson);
    client.shutdown();
    return run;
  }

  /** Until its queue has gone, and only the map is left. */
  private void awaitRedisson() {
    Deadline end = Deadline.in(Duration.ofMinutes(1));
    do {
      Assert.state(!end.passed(), "Redisson did not drain its queue");
      Waits.sleep(250);
    } while (!server.call("DBSIZE").equals(1L));
  }

  private Run run(int keys, int writes, int slice, BiConsumer<String, String> put, Runnable drain) {
    server.call("FLUSHALL");
    rows.set(0);
    Deadline end = Deadline.in(LONGEST_RUN);
    double before = cpuSeconds();
    int done = 0;
    while (done < writes && !end.passed()) {
      AtomicInteger next = new AtomicInteger(done);
      int last = Math.min(writes, done + slice);
      Waits.join(
          Waits.spawn(
              THREADS,
              thread -> {
                for (int i; !end.passed() && (i = next.getAndIncrement()) < last; ) {
                  // Hot keys come at random, and cold ones once each.
                  int id = keys < writes ? ThreadLocalRandom.current().nextInt(keys) : i;
                  put.accept("item:" + id, "" + i);
                }
                return null;
              }));
      drain.run();
      done = Math.min(next.get(), last);
    }
    return new Run(done, (cpuSeconds() - before) * 1e6 / done, rows.get());
  }

  private double cpuSeconds() {
    return CPU.matcher(server.call("INFO", "cpu").toString())
        .results()
        .mapToDouble(match -> Double.parseDouble(match.group(1)))
        .sum();
  }

  /** From the promotion of a dead primary's replica until that answers for an absent key. */
  private void failover() {
    JdbcTemplate sql = new JdbcTemplate(Database.MARIADB.create("bench"));
    sql.execute("create table item (id int primary key) select seq id from seq_1_to_" + MILLION);
    List<Server> nodes = Server.cluster();
    Server old = nodes.get(0);
    Server next = Server.clusterNode();
    String oldId = (String) old.call("CLUSTER", "MYID");
    String nextId = (String) next.call("CLUSTER", "MYID");
    nodes.forEach(node -> node.meet(next));
    old.call("CONFIG", "SET", "repl-diskless-sync-delay", "0");
    Waits.until(() -> next.says(oldId, "CLUSTER", "NODES"));
    // It must know who has which slots before one of them dies.
    Waits.until(() -> next.says("cluster_state:ok", "CLUSTER", "INFO"));
    next.call("CLUSTER", "REPLICATE", oldId);
    Waits.until(() -> next.says("master_link_status:up", "INFO", "replication"));
    nodes.forEach(node -> Waits.until(() -> node.says(nextId, "CLUSTER", "REPLICAS", oldId)));
    var config = new RedisClusterConfiguration(nodes.stream().map(Server::address).toList());
    try (Cacheaside cache = Cacheaside.create(Library.LETTUCE.factory(config))) {
      cache
          .filter("item:")
          .keep(
              MILLION,
              Duration.ofHours(1),
              () -> sql.queryForStream("select id from item", (row, i) -> "item:" + row.getInt(1)));
      Waits.until(() -> isProtected(old));
      old.kill();
      long start = System.nanoTime();
      next.call("CLUSTER", "FAILOVER", "TAKEOVER");
      Waits.until(() -> isProtected(next));
      goal(
          "a million ids protected after a failover, 3 primaries",
          decimal((System.nanoTime() - start) / 1e9) + " s",
          "at most 5 s");
      Region<String> items = cache.region(RedisSerializer.string());
      Assert.state("row".equals(items.get("item:" + MILLION, () -> "row")), "A row is hidden");
    }
  }

  /** Of several keys in the first node's slots, as a few slip through. */
  private static boolean isProtected(Server node) {
    try {
      return IntStream.range(0, 3).anyMatch(i -> LinkFixture.hasValue(node, "item:{b}" + i));
    } catch (JedisRedirectionException | JedisClusterException e) {
      return false;
    }
  }

  private void goal(String what, String measured, String limit) {
    goals.add("| Java, %s | %s | %s |".formatted(what, measured, limit));
  }

  private static String ratio(double number, int places) {
    return String.format(Locale.ROOT, "%." + places + "f", number);
  }
}
