package example;

import example.Dashboards.Figures;
import example.Dashboards.Role;
import example.Dashboards.Verdict;
import example.Shops.Shop;
import example.Shops.Strategy;
import io.cacheaside.Entry;
import java.util.Objects;
import org.springframework.http.HttpStatus;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.PutMapping;
import org.springframework.web.bind.annotation.RequestBody;
import org.springframework.web.bind.annotation.RequestHeader;
import org.springframework.web.bind.annotation.RequestMapping;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.ResponseStatus;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.server.ResponseStatusException;

/** The page's HTTP API. The X-User header stands in for a login, which a real application needs. */
@RestController
@RequestMapping("/api")
class Api {
  record DashboardView(String project, Figures figures, Entry.Status source) {}

  record ShopView(Shop shop, Entry.Status source) {}

  record Views(long views) {}

  record Review(Verdict verdict) {
    Review {
      Objects.requireNonNull(verdict);
    }
  }

  record Membership(Role role) {
    Membership {
      Objects.requireNonNull(role);
    }
  }

  record Name(String name) {
    String checked() {
      if (name == null || name.isBlank() || name.length() > 100) {
        throw new ResponseStatusException(
            HttpStatus.BAD_REQUEST, "A name has 1 to 100 characters.");
      }
      return name;
    }
  }

  private final Projects projects;
  private final Dashboards dashboards;
  private final Shops shops;
  private final Visits visits;

  Api(Projects projects, Dashboards dashboards, Shops shops, Visits visits) {
    this.projects = projects;
    this.dashboards = dashboards;
    this.shops = shops;
    this.visits = visits;
  }

  @GetMapping("/projects/{project}/dashboard")
  DashboardView dashboard(@PathVariable long project, @RequestHeader("X-User") String user) {
    Entry<Figures> entry = dashboards.view(project, user);
    return new DashboardView(projects.name(project), entry.value(), entry.status());
  }

  @PutMapping("/projects/{project}")
  @ResponseStatus(HttpStatus.NO_CONTENT)
  void rename(
      @PathVariable long project, @RequestHeader("X-User") String user, @RequestBody Name name) {
    dashboards.requireOwner(project, user);
    projects.rename(project, name.checked());
  }

  @PutMapping("/projects/{project}/tasks/{task}/review")
  @ResponseStatus(HttpStatus.NO_CONTENT)
  void review(
      @PathVariable long project,
      @PathVariable long task,
      @RequestHeader("X-User") String user,
      @RequestBody Review review) {
    dashboards.review(project, user, task, review.verdict());
  }

  @PutMapping("/projects/{project}/members/{member}")
  @ResponseStatus(HttpStatus.NO_CONTENT)
  void changeRole(
      @PathVariable long project,
      @PathVariable String member,
      @RequestHeader("X-User") String user,
      @RequestBody Membership membership) {
    dashboards.requireOwner(project, user);
    dashboards.changeRole(project, member, membership.role());
  }

  @GetMapping("/shops/{id}")
  ShopView shop(@PathVariable long id, @RequestParam(defaultValue = "MUTEX") Strategy strategy) {
    Entry<Shop> entry = shops.find(id, strategy);
    if (entry.value() == null) {
      String source = entry.status() == Entry.Status.LOADED ? "database" : "cache";
      throw new ResponseStatusException(
          HttpStatus.NOT_FOUND, "No such shop, says the " + source + ".");
    }
    return new ShopView(entry.value(), entry.status());
  }

  /** Counts a view of a shop that exists, and answers with those that have been saved. */
  @PostMapping("/shops/{id}/views")
  Views view(@PathVariable long id) {
    shop(id, Strategy.LOGICAL);
    Views saved = new Views(visits.total(id));
    // Last, so that an error which invites a retry never follows a counted view.
    visits.count(id);
    return saved;
  }

  @PutMapping("/shops/{id}")
  @ResponseStatus(HttpStatus.NO_CONTENT)
  void saveShop(@PathVariable long id, @RequestBody Name name) {
    shops.save(id, name.checked());
  }
}
