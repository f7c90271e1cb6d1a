package example;

import static org.assertj.core.api.Assertions.assertThat;

import io.cacheaside.BufferWorker;
import io.cacheaside.Cacheaside;
import io.cacheaside.Counter;
import io.cacheaside.Entry;
import io.cacheaside.FilterKeeper;
import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse.BodyHandlers;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;
import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.IntFunction;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.awaitility.Awaitility;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.springframework.data.redis.core.RedisCallback;
import org.springframework.data.redis.core.StringRedisTemplate;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.transaction.support.TransactionTemplate;
import tools.jackson.databind.JsonNode;
import tools.jackson.databind.json.JsonMapper;

/** The application through HTTP, on a real MariaDB and Redis. */
@Timeout(90)
class ExampleTest {
  private static final int TASKS = 60;
  private static final HttpClient HTTP = HttpClient.newHttpClient();
  private static final ExecutorService THREADS = Executors.newCachedThreadPool();
  private static final AtomicInteger IDS = new AtomicInteger(1);
  private static Demo demo;

  private final JdbcTemplate jdbc = demo.context.getBean(JdbcTemplate.class);
  private final Cacheaside cache = demo.context.getBean(Cacheaside.class);

  /** Each test has a project of its own, and a shop id that is not in the database. */
  private final int id = IDS.incrementAndGet() * 1000;

  private record Response(int status, JsonNode body, Optional<String> retryAfter) {
    long figure(String name) {
      return body.required("figures").required(name).asLong();
    }

    String text(String pointer) {
      return body.at(pointer).asString();
    }
  }

  @BeforeAll
  static void start() throws IOException, InterruptedException {
    demo = new Demo();
  }

  @AfterAll
  static void stop() {
    demo.close();
  }

  @BeforeEach
  void createProject() {
    jdbc.update("insert into project values (?, 'Test')", id);
    jdbc.update("insert into member values (?, 'owner', 'OWNER'), (?, 'even', 'REVIEWER')", id, id);
    jdbc.update(
        "insert into task (id, project_id, title, reviewer) select ? + seq, ?, 'Task', if(seq % 2, 'odd', 'even') from seq_1_to_"
            + TASKS,
        id,
        id);
  }

  private static Response call(String method, String path, String user, Map<String, String> body) {
    HttpRequest request =
        HttpRequest.newBuilder(URI.create(demo.url() + "api/" + path))
            .headers("X-User", user, "Content-Type", "application/json")
            .method(
                method,
                body == null
                    ? BodyPublishers.noBody()
                    : BodyPublishers.ofString(JsonMapper.shared().writeValueAsString(body)))
            .build();
    var response = HTTP.sendAsync(request, BodyHandlers.ofString()).join();
    return new Response(
        response.statusCode(),
        JsonMapper.shared().readTree(response.body()),
        response.headers().firstValue("Retry-After"));
  }

  private Response dashboard(String user) {
    return call("GET", "projects/" + id + "/dashboard", user, null);
  }

  private int approve(int task) {
    return call(
            "PUT",
            "projects/" + id + "/tasks/" + (id + task) + "/review",
            "owner",
            Map.of("verdict", "APPROVED"))
        .status();
  }

  private int setRole(String by, String role) {
    return call("PUT", "projects/" + id + "/members/even", by, Map.of("role", role)).status();
  }

  private Response shop(String strategy) {
    return call("GET", "shops/" + id + "?strategy=" + strategy, "anyone", null);
  }

  private int saveShop(String name) {
    return call("PUT", "shops/" + id, "anyone", Map.of("name", name)).status();
  }

  private static void until(Callable<Boolean> condition) {
    Awaitility.await()
        .pollInterval(Duration.ofMillis(20))
        .atMost(Duration.ofSeconds(30))
        .until(condition);
  }

  private static <T> List<CompletableFuture<T>> spawn(int count, IntFunction<T> work) {
    return IntStream.range(0, count)
        .mapToObj(i -> CompletableFuture.supplyAsync(() -> work.apply(i), THREADS))
        .toList();
  }

  /** Reads until the owner's view is cached, and checks every view on the way. */
  private void awaitCached(int approved) {
    until(
        () -> {
          Response response = dashboard("owner");
          if (response.status() == 503) {
            return false;
          }
          assertThat(List.of(response.figure("total"), response.figure("approved")))
              .containsExactly((long) TASKS, (long) approved);
          return "HIT".equals(response.text("/source"));
        });
  }

  /** Every query on the table hangs until the connection is closed. */
  private static Connection lock(String table) throws SQLException {
    Connection connection = DriverManager.getConnection(demo.jdbcUrl);
    connection.createStatement().execute("lock tables " + table + " write");
    return connection;
  }

  private static void signalRedis(String signal) throws IOException, InterruptedException {
    assertThat(
            new ProcessBuilder("sh", "-c", "kill -" + signal + " " + demo.redis.pid())
                .start()
                .waitFor())
        .isZero();
  }

  @Test
  void eachMemberHasAViewOfTheirOwnThatSaysWhenItWasComputed() {
    awaitCached(0);
    assertThat(dashboard("even").figure("total")).isEqualTo(TASKS / 2);
    Instant computedAt = Instant.parse(dashboard("owner").text("/figures/computedAt"));
    assertThat(dashboard("owner").text("/figures/computedAt")).isEqualTo(computedAt.toString());
    approve(1);
    assertThat(Instant.parse(dashboard("owner").text("/figures/computedAt"))).isAfter(computedAt);
  }

  @Test
  void permissionIsCheckedBeforeTheCache() {
    awaitCached(0);
    assertThat(dashboard("OWNER").status()).isEqualTo(403);
    jdbc.update("delete from member where project_id = ? and user_name = 'owner'", id);
    assertThat(dashboard("owner").status()).isEqualTo(403);
  }

  @Test
  void aRoleChangePurgesThatMembersViewAlone() {
    awaitCached(0);
    assertThat(setRole("even", "OWNER")).isEqualTo(403);
    for (String role : List.of("OWNER", "REVIEWER")) {
      dashboard("even");
      setRole("owner", role);
      assertThat(dashboard("even").figure("total"))
          .isEqualTo("OWNER".equals(role) ? TASKS : TASKS / 2);
    }
    assertThat(dashboard("owner").text("/source")).isEqualTo("HIT");
  }

  @Test
  void aReadNeverMissesAReviewThatHasReturned() {
    AtomicInteger approved = new AtomicInteger();
    AtomicInteger checked = new AtomicInteger();
    var writers =
        spawn(
            2,
            writer -> {
              for (int task = 1 + writer; task <= TASKS; task += 2) {
                assertThat(approve(task)).isIn(202, 204);
                approved.incrementAndGet();
                checkDashboard(approved, checked);
              }
              return null;
            });
    var readers =
        spawn(
            6,
            reader -> {
              while (!writers.stream().allMatch(CompletableFuture::isDone)) {
                checkDashboard(approved, checked);
              }
              return null;
            });
    Stream.concat(writers.stream(), readers.stream()).forEach(CompletableFuture::join);
    assertThat(checked).hasValueGreaterThan(TASKS);
    awaitCached(TASKS);
  }

  private void checkDashboard(AtomicInteger approved, AtomicInteger checked) {
    int floor = approved.get();
    Response response = dashboard("owner");
    if (response.status() != 503) {
      assertThat(response.figure("approved")).isGreaterThanOrEqualTo(floor);
      assertThat(response.figure("approved") + response.figure("pending")).isEqualTo(TASKS);
      checked.incrementAndGet();
    }
  }

  @Test
  void aRenameBehindTheApplicationsBackReachesTheCache() {
    Projects projects = demo.context.getBean(Projects.class);
    assertThat(projects.name(id)).isEqualTo("Test");
    jdbc.update("update project set name = 'From the console' where id = ?", id);
    var redis = demo.context.getBean(StringRedisTemplate.class);
    Awaitility.await()
        .atMost(Duration.ofSeconds(30))
        .until(() -> !redis.hasKey("cacheaside:projects::" + id));
    assertThat(projects.name(id)).isEqualTo("From the console");
  }

  @Test
  void aSnapshotOlderThanARenameIsNeverCached() {
    Projects projects = demo.context.getBean(Projects.class);
    TransactionTemplate transaction = demo.context.getBean(TransactionTemplate.class);
    transaction.execute(status -> projects.name(id));
    transaction.executeWithoutResult(
        status -> {
          jdbc.queryForList("select * from member");
          assertThat(call("PUT", "projects/" + id, "owner", Map.of("name", "Renamed")).status())
              .isEqualTo(204);
          assertThat(projects.name(id)).isEqualTo("Test");
        });
    assertThat(dashboard("owner").text("/project")).isEqualTo("Renamed");
  }

  @Test
  void noStaleFigureIsShownWhileRedisIsStoppedOrOnceItRestartsFromDisk() throws Exception {
    awaitCached(0);
    demo.context
        .getBean(StringRedisTemplate.class)
        .execute((RedisCallback<Object>) redis -> redis.execute("SAVE"));
    approve(1);
    demo.redis.destroyForcibly().waitFor();
    assertThat(dashboard("owner").figure("approved")).isEqualTo(1);
    demo.startRedis();
    awaitCached(1);
  }

  @Test
  void noStaleFigureIsShownAfterAReviewThatAHungRedisMissed() throws Exception {
    awaitCached(0);
    signalRedis("STOP");
    try {
      assertThat(approve(1)).isEqualTo(202);
      assertThat(dashboard("owner").figure("approved")).isEqualTo(1);
    } finally {
      signalRedis("CONT");
    }
    awaitCached(1);
  }

  @Test
  void anOverloadedDatabaseGivesAClear503AndNeverZeros() throws SQLException {
    jdbc.update("insert into member select ?, concat('user-', seq), 'OWNER' from seq_0_to_9", id);
    awaitCached(0);
    try (Connection lock = lock("task")) {
      var requests = spawn(40, i -> dashboard("user-" + i % 10));
      assertThat(dashboard("owner").figure("total")).as("a cached view").isEqualTo(TASKS);
      assertThat(requests.stream().map(CompletableFuture::join))
          .allSatisfy(
              response -> {
                assertThat(response.status()).isEqualTo(503);
                assertThat(response.text("/detail")).contains("overloaded");
                assertThat(response.retryAfter()).isPresent();
              });
    }
    until(() -> dashboard("user-0").status() == 200);
    assertThat(dashboard("user-0").figure("total")).isEqualTo(TASKS);
  }

  @Test
  void anUnknownShopCostsNoQueryWithTheFilterAndOneWithout() {
    Shops shops = demo.context.getBean(Shops.class);
    FilterKeeper keeper = demo.context.getBean(FilterKeeper.class);
    keeper.stop();
    cache.filter("shop:").drop();
    assertThat(shops.find(-id, Shops.Strategy.MUTEX).status()).isEqualTo(Entry.Status.LOADED);
    assertThat(shops.find(-id, Shops.Strategy.MUTEX).status()).isEqualTo(Entry.Status.HIT);
    long builds = cache.count(Counter.FILTER_BUILDS);
    keeper.start();
    until(() -> cache.count(Counter.FILTER_BUILDS) > builds);
    assertThat(shop("MUTEX").text("/detail")).isEqualTo("No such shop, says the cache.");
    saveShop("<b>'New'</b> 店");
    cache.invalidate("shop:" + id, 2);
    jdbc.update("update shop set version = 2 where id = ?", id);
    assertThat(shop("MUTEX").text("/shop/name")).isEqualTo("<b>'New'</b> 店");
    assertThat(saveShop(" ")).isEqualTo(400);
  }

  @Test
  void viewsAreCountedOnceEachAndWaitInRedisWhileTheDatabaseIsLocked() throws SQLException {
    String path = "shops/" + id + "/views";
    assertThat(call("POST", path, "anyone", null).status()).isEqualTo(404);
    saveShop("Popular");
    Visits visits = demo.context.getBean(Visits.class);
    assertThat(visits.total(id)).isZero();
    try (Connection lock = lock("shop_views")) {
      assertThat(
              spawn(20, i -> call("POST", path, "anyone", null)).stream()
                  .map(CompletableFuture::join))
          .allSatisfy(response -> assertThat(response.text("/views")).isEqualTo("0"));
    }
    until(() -> visits.total(id) == 20);
    demo.context.getBean(BufferWorker.class).flush();
    assertThat(call("POST", path, "anyone", null).text("/views")).isEqualTo("20");
  }

  @Test
  void anExpiredShopIsServedByLogicalExpiryAndLoadedOnceByTheMutex() throws SQLException {
    saveShop("Old");
    jdbc.update("update shop set name = 'New', version = 2 where id = ?", id);
    cache.softInvalidate("shop:" + id);
    try (Connection lock = lock("shop")) {
      assertThat(shop("LOGICAL").text("/shop/name")).isEqualTo("Old");
    }
    until(() -> "New".equals(shop("LOGICAL").text("/shop/name")));

    jdbc.update("update shop set name = 'Newer', version = 3 where id = ?", id);
    cache.softInvalidate("shop:" + id);
    var responses = spawn(20, i -> shop("MUTEX")).stream().map(CompletableFuture::join).toList();
    assertThat(responses).extracting(one -> one.text("/shop/name")).containsOnly("Newer");
    assertThat(responses).extracting(one -> one.text("/source")).containsOnlyOnce("LOADED");
  }
}
