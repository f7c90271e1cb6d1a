package buffer;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.zaxxer.hikari.HikariDataSource;
import io.cacheaside.Buffer;
import io.cacheaside.BufferWriteException;
import io.cacheaside.Cacheaside;
import io.cacheaside.Counter;
import io.cacheaside.Row;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Semaphore;
import org.springframework.beans.factory.InitializingBean;
import org.springframework.core.env.Environment;
import org.springframework.core.env.SimpleCommandLinePropertySource;
import org.springframework.core.env.StandardEnvironment;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.jdbc.core.JdbcTemplate;

/** The twin of application.py, which lists the lines that it answers. */
public final class Application {
  private final Environment options;
  private final Cacheaside cache;
  private final Set<String> traps = ConcurrentHashMap.newKeySet();
  private final Set<String> savedSinceTrap = ConcurrentHashMap.newKeySet();
  private final Semaphore trapped = new Semaphore(0);
  private final Semaphore released = new Semaphore(0);

  private Application(Environment options) throws Exception {
    this.options = options;
    RedisConnectionFactory factory = new near.Application().factory(options);
    ((InitializingBean) factory).afterPropertiesSet();
    cache = Cacheaside.create(factory);
  }

  public static void main(String[] args) {
    try {
      var options = new StandardEnvironment();
      options.getPropertySources().addFirst(new SimpleCommandLinePropertySource(args));
      var application = new Application(options);
      new BufferedReader(new InputStreamReader(System.in, UTF_8))
          .lines()
          .forEach(line -> System.out.println("= " + application.answer(line.split(" "))));
    } catch (Exception e) {
      e.printStackTrace();
    } finally {
      Runtime.getRuntime().halt(0);
    }
  }

  private Object answer(String[] words) {
    switch (words[0]) {
      case "add", "put" -> {
        return write(words[0], cache.buffer(words[1]), words[2], words[3], words[4]);
      }
      case "repeats" -> {
        return cache.count(Counter.REPEATED_BATCHES);
      }
      case "work" -> work(List.of(words).subList(1, words.length));
      case "trap" -> {
        savedSinceTrap.clear();
        traps.add(words[1]);
        trapped.acquireUninterruptibly();
      }
      case "go" -> released.release();
      default -> throw new IllegalArgumentException(words[0]);
    }
    return "ok";
  }

  private static String write(String kind, Buffer plain, String id, String value, String waits) {
    Buffer buffer = Boolean.parseBoolean(waits) ? plain.waitForReplica() : plain;
    try {
      if ("add".equals(kind)) {
        buffer.add(id, Long.parseLong(value));
      } else {
        buffer.put(id, value);
      }
      return "confirmed";
    } catch (BufferWriteException e) {
      return e.maybeTaken() ? "doubtful" : "refused";
    }
  }

  private void work(List<String> buffers) {
    var source = new HikariDataSource();
    source.setJdbcUrl(options.getProperty("url"));
    source.setMaximumPoolSize(buffers.size());
    var jdbc = new JdbcTemplate(source);
    for (String name : buffers) {
      cache
          .buffer(name)
          .worker(source, rows -> save(jdbc, rows))
          .invalidates(this::keysOf)
          .interval(Duration.ofMillis(100))
          .lease(Duration.ofMillis(options.getProperty("lease", long.class)))
          .start();
    }
  }

  private void save(JdbcTemplate jdbc, List<Row> rows) {
    for (Row row : rows) {
      if (row.kind() == Row.Kind.ADD) {
        jdbc.update(options.getProperty("add"), row.id(), row.sum());
      } else {
        jdbc.update(options.getProperty("put"), row.id(), Long.parseLong(row.value()));
      }
    }
    if (traps.contains("committed")) {
      rows.forEach(row -> savedSinceTrap.add(row.id()));
    }
    reach("uncommitted");
  }

  private List<String> keysOf(String id) {
    // It is called before the save too.
    if (savedSinceTrap.contains(id)) {
      reach("committed");
    }
    return List.of("item:" + id);
  }

  private void reach(String point) {
    if (traps.remove(point)) {
      trapped.release();
      released.acquireUninterruptibly();
    }
  }
}
