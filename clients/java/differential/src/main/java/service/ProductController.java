package service;

import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestMapping;
import org.springframework.web.bind.annotation.RestController;

/** Requests, each in the JPA session that open-in-view gives it. */
@RestController
@RequestMapping("/products/{id}")
class ProductController {
  private final Products products;
  private final ProductRepository repository;
  private final Codes codes;
  private final Checkpoints checkpoints;

  ProductController(
      Products products, ProductRepository repository, Codes codes, Checkpoints checkpoints) {
    this.products = products;
    this.repository = repository;
    this.codes = codes;
    this.checkpoints = checkpoints;
  }

  /** With {@code first}, that row is loaded beforehand, as a permission check would. */
  @GetMapping
  String name(@PathVariable long id, boolean sync, Long first) {
    if (first != null) {
      repository.findById(first);
    }
    return find(id, sync).getName();
  }

  @GetMapping("/tags")
  String tags(@PathVariable long id) {
    return String.join(",", products.find(id).getTags());
  }

  @GetMapping("/fetched-tags")
  String fetchedTags(@PathVariable long id) {
    return String.join(",", products.findWithTags(id).getTags());
  }

  /** Changes the entity, as form binding does, and never saves it. */
  @GetMapping("/preview")
  String preview(@PathVariable long id, boolean sync, boolean undo) {
    Product product = repository.findById(id).orElseThrow();
    String saved = product.getName();
    product.setName("draft");
    String shown = find(id, sync).getName();
    if (undo) {
      product.setName(saved);
    }
    return shown;
  }

  /** Changes what the cached method returned, and never saves it. */
  @GetMapping("/decorated")
  String decorated(@PathVariable long id, boolean sync) {
    Product product = find(id, sync);
    product.setName(product.getName() + "!");
    return product.getName();
  }

  @PostMapping("/rename")
  void rename(@PathVariable long id, String name) {
    products.rename(id, name);
  }

  @PostMapping("/edit")
  String edit(@PathVariable long id, String name, boolean sync) {
    String before = find(id, sync).getName();
    products.rename(id, name);
    return before + "," + find(id, sync).getName();
  }

  @PostMapping("/save")
  String save(@PathVariable long id, String name) {
    return products.saveInTransaction(id, name).getName();
  }

  /** Puts the row as this request read it earlier. */
  @PostMapping("/touch")
  String touch(@PathVariable long id) {
    Product product = repository.findById(id).orElseThrow();
    checkpoints.pass(Point.CALLING, id);
    return products.saveInTransaction(id, product.getName()).getName();
  }

  @PostMapping("/code")
  String replaceCode(@PathVariable long id) {
    repository.findById(id);
    codes.revoke(id);
    return codes.issue(id);
  }

  private Product find(long id, boolean sync) {
    checkpoints.pass(Point.CALLING, id);
    return sync ? products.findSync(id) : products.find(id);
  }
}
