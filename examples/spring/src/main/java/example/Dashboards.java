package example;

import io.cacheaside.Cacheaside;
import io.cacheaside.Entry;
import io.cacheaside.Purge;
import io.cacheaside.Region;
import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.Map;
import org.springframework.data.redis.serializer.JacksonJsonRedisSerializer;
import org.springframework.http.HttpStatus;
import org.springframework.jdbc.core.simple.JdbcClient;
import org.springframework.stereotype.Service;
import org.springframework.transaction.annotation.Transactional;
import org.springframework.transaction.support.TransactionTemplate;
import org.springframework.web.server.ResponseStatusException;

/** Each member's view of a project: an owner's covers every task, a reviewer's only their own. */
@Service
class Dashboards {
  enum Role {
    OWNER,
    REVIEWER
  }

  enum Verdict {
    APPROVED,
    REJECTED
  }

  record Task(long id, String title) {}

  record Figures(
      Role role,
      long total,
      long pending,
      long approved,
      long rejected,
      List<Task> next,
      Instant computedAt) {}

  private static final String VISIBLE = "project_id = :project and (:all or reviewer = :user)";

  private final JdbcClient db;
  private final TransactionTemplate transaction;
  private final Cacheaside cache;
  private final Region<Figures> views;

  Dashboards(JdbcClient db, TransactionTemplate transaction, Cacheaside cache) {
    this.db = db;
    this.transaction = transaction;
    this.cache = cache;

    views =
        cache
            .region(new JacksonJsonRedisSerializer<>(Figures.class))
            .ttl(Duration.ofMinutes(5))
            .waitForSlot()
            .maxWait(Duration.ofSeconds(3))
            .expect(ResponseStatusException.class);
  }

  Entry<Figures> view(long project, String user) {
    // The database decides who may look, before the cache is asked.
    roleOf(project, user);
    return views
        .tags(projectTag(project), memberTag(project, user))
        .getEntry(
            "dashboard:" + project + ":" + user,
            () -> transaction.execute(status -> compute(project, user)));
  }

  /** Runs in one snapshot, which begins after the cache has granted its token. */
  private Figures compute(long project, String user) {
    Instant now = Instant.now();
    // Read again, because the role that the permission check saw is older than the token.
    Role role = roleOf(project, user);
    Map<String, Object> scope = scope(project, user, role);
    List<Task> next =
        db.sql(
                "select id, title from task where status = 'PENDING' and "
                    + VISIBLE
                    + " order by id limit 5")
            .params(scope)
            .query(Task.class)
            .list();
    // A failed query throws. Catching it and returning zeros would cache them.
    return db.sql(
            "select count(*), sum(status = 'PENDING'), sum(status = 'APPROVED'), sum(status = 'REJECTED') from task where "
                + VISIBLE)
        .params(scope)
        .query(
            (row, index) ->
                new Figures(
                    role,
                    row.getLong(1),
                    row.getLong(2),
                    row.getLong(3),
                    row.getLong(4),
                    next,
                    now))
        .single();
  }

  @Transactional
  public void review(long project, String user, long task, Verdict verdict) {
    int found =
        db.sql("update task set status = :verdict where id = :task and " + VISIBLE)
            .params(scope(project, user, roleOf(project, user)))
            .param("verdict", verdict.name())
            .param("task", task)
            .update();
    if (found == 0) {
      throw new ResponseStatusException(HttpStatus.NOT_FOUND, "You have no such task.");
    }
    // Sent after the commit. It also stops the loads that are running now from being stored.
    cache.purge(Purge.tags(projectTag(project)));
  }

  @Transactional
  public void changeRole(long project, String member, Role role) {
    int found =
        db.sql("update member set role = ? where project_id = ? and user_name = ?")
            .params(role.name(), project, member)
            .update();
    if (found == 0) {
      throw new ResponseStatusException(HttpStatus.NOT_FOUND, "The project has no such member.");
    }
    cache.purge(Purge.tags(memberTag(project, member)));
  }

  void requireOwner(long project, String user) {
    if (roleOf(project, user) != Role.OWNER) {
      throw new ResponseStatusException(HttpStatus.FORBIDDEN, "Only an owner may do that.");
    }
  }

  private Role roleOf(long project, String user) {
    return db.sql("select role from member where project_id = ? and user_name = ?")
        .params(project, user)
        .query(Role.class)
        .optional()
        .orElseThrow(
            () ->
                new ResponseStatusException(
                    HttpStatus.FORBIDDEN, "You are not a member of this project."));
  }

  private static Map<String, Object> scope(long project, String user, Role role) {
    return Map.of("project", project, "user", user, "all", role == Role.OWNER);
  }

  private static String projectTag(long project) {
    return "project:" + project;
  }

  private static String memberTag(long project, String user) {
    return "member:" + project + ":" + user;
  }
}
