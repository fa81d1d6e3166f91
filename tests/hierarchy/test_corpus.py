"""Small taxonomy files, each with its right result. In their text, ~ ends a line."""

import json
import logging
import pathlib

import pandas as pd
import pytest

import hierjax as hj
from hierjax.io.taxonomies.loading import TaxonomySource
from hierjax.io.taxonomies.readers import FORMATS
from tests.hierarchy.reading import drawn, readings

pytestmark = pytest.mark.filterwarnings("ignore::hierjax.InputWarning")

PETS = "bird(crow owl) fish(cod)"
LIFE = "animal(bird(crow owl) fish(cod)) plant(tree(oak))"
PATHS = [("animal", "bird", "crow"), ("animal", "bird", "owl"), ("animal", "fish", "cod")]
PATHS += [("plant", "tree", "oak")]
EDGES = list(dict.fromkeys(edge for a, b, c in PATHS for edge in [(a, b), (b, c)]))
GROUPS = {"bird": ["crow", "owl"], "fish": ["cod"]}
FRAME = pd.DataFrame(PATHS, columns=["kingdom", "group", "name"])


def pets(form):
    """A line for each class: {0} is its group, {1} its name and {2} its number."""
    return "~".join(form.format(b, c, n) for n, (_, b, c) in enumerate(PATHS[:3]))


def life(form):
    """A line for each class: {0} to {2} are its lineage, and {3} is its number."""
    return "~".join(form.format(*path, n) for n, path in enumerate(PATHS))


def links(form):
    return "~".join(form.format(*edge) for edge in EDGES)


def records(*keys):
    return [dict(zip(keys, path, strict=True)) for path in PATHS]


def families(name, members):
    trees = {"animal": GROUPS, "plant": {"tree": ["oak"]}}
    return [
        {name: top, members: [{name: group, members: names} for group, names in groups.items()]}
        for top, groups in trees.items()
    ]


UNAIDED = {
    PETS: [
        # Outlines
        ".~├── bird~│\xa0\xa0 ├── crow~│\xa0\xa0 └── owl~└── fish~    └── cod~~5 directories",
        "life~|-- bird~|   |-- crow~|   `-- owl~`-- fish~    `-- cod",
        "life~+---bird~|   +---crow~|   \\---owl~\\---fish~    \\---cod",
        "# Life~~## bird~- crow~- owl~~## fish~- cod",
        "# A draft~bird:~  - crow~  - owl~fish:~  - cod",
        "All of our pets~~bird~  crow~  owl~fish~  cod",
        "1. bird~   a) crow~   b) owl~2. fish~   a) cod",
        "1. bird~   - crow~   - owl~2. fish~   - cod",
        "bird~-crow~-owl~fish~-cod",
        "code,name~1,bird~1.1,crow~1.10,owl~2,fish~2.1,cod",
        # Typed by hand
        *map(pets, ["{1} -> {0}", "{1}: {0}", "{0} - {1}", "{0} = {1}", "{1} is a {0}"]),
        *map(pets, ["{1} < {0}", "{1}\t_hypernym\t{0}", "{0} -> {1}  # checked"]),
        pets("parent: {0}    child: {1}    child-description: none"),
        "life: bird, fish~bird: crow, owl~fish: cod",
        "- bird: crow, owl~- fish: cod",
        "bird -> crow; owl~fish -> cod",
        "ROOT bird fish~bird crow owl~fish cod",
        # Notations
        "[&R] (('crow':0.1[&&NHX:S=c],owl:1e-3)bird:2,~ (cod)fish);",
        "@relation r~@attribute c hierarchical root/bird,root/fish,bird/crow,bird/owl,fish/cod % 3",
        # Headers
        "0,1~" + pets("{0},{1}"),
        ",0,1~" + pets("{2},{0},{1}"),
        "Department,Product~" + pets("{0},{1}"),
        "Species,bin~" + pets("{1},{0}"),
        "Our pets~~" + pets("{0},{1}"),
        "Broad pet types,Narrow pet types,Ontology ID~bird,crow,X:1~bird,owl,X:2~fish,cod,X:2",
        ",fine class,coarse class~3,cod,fish~1,crow,bird~2,owl,bird",
        "utterance,intent,slot,category~a,crow,x,bird~b,crow,,bird~c,owl,x,bird~d,cod,,fish",
        "id,Title,Text,Cat1,Cat2~" + pets("a{2},A{1},it,{0},{1}") + "~a9,Cods,them,fish,cod",
        "group,class,home~bird,crow,wet~bird,owl,dry~fish,cod,wet",
        "group,class,apparent_size~bird,crow,big~bird,owl,small~fish,cod,big",
        "group,class,is wet~bird,crow,False~bird,owl,False~fish,cod,True",
        "id1,id2,weight~" + pets("{1},{0},1"),
        # Titles, units and notes
        "Our pets~" + pets("{1} is a {0}"),
        "Our pets~~bird: crow, owl~fish: cod",
        "Our pets~~4 - bird > crow~7 - bird > owl~9 - fish > cod",
        "Our pets~" + pets("parent: {0}    child: {1}"),
        "family,species,mass~(text),(text),(kg)~" + pets("{0},{1},{2}.5"),
        "family,species,mass~-,-,kg~" + pets("{0},{1},{2}.5"),
        "family,species~" + pets("{0},{1}") + "~~Source: a guide, page 3",
        "code,title~K1,bird~K11,crow~K12,owl~K2,fish~K21,cod~Source: a guide",
        "id | name | parent~---+---+---~1|bird|~2|fish|~3|crow|1~4|owl|1~5|cod|2~(5 rows)",
        # Lists in cells
        'parent,children~bird,"crow, owl"~fish,cod',
        "superclass,classes~bird,crow;owl~fish,cod",
        "group\tmembers~bird\t['crow', 'owl']~fish\t['cod']",
        'members,group,notes~"crow, owl",bird,seen~cod,fish,seen',
        # Paths
        "id,path~4,bird > crow~7,bird > owl~9,fish > cod",
        "4 - bird > crow~7 - bird > owl~9 - fish > cod",
        "s://b-x : bird > crow~s://b-y : bird > owl~s://f : fish > cod",
        "id,name,category~" + pets("{2},{1},all > {0}"),
        "path~" + pets("{0} > {1}"),
        # Parent ids
        "id,parent,name~01,,bird~02,,fish~3,1,crow~4,1,owl~5,2,cod",
        "taxon_id,ancestry,name~1,,life~2,1,bird~3,1,fish~4,1/2,crow~5,1/2,owl~6,1/3,cod",
        "Keys\t\t\tTiers\t\tFlag~Unique ID\tParent\tName\tTier 1\tTier 2~7\t\tbird\tbird~"
        "X9\t7\tcrow\tbird\tcrow\tyes~8\t7\towl\tbird\towl~1\t\tfish\tfish~2\t1\tcod\tfish\tcod",
        # Codes
        "K10,bird~K10.1,crow~K10.2,owl~K20,fish~K201,cod",
        "code,title~1,bird~11,crow~12,owl~2,fish~21,cod",
        "bird;B01~crow;B01.1~owl;B01.10.5~fish;B02~cod;B02.010",
        "Code,Description~A00-A09,bird~A00,crow~A07,owl~B10-B12,fish~B11,cod",
        "Seq. No.,NAICS Code,NAICS Title~1,31-33,bird~2,311,crow~3,339,owl~4,42,fish~5,423,cod",
        "Level,Code,Title~1,11,bird~2,111,crow~2,112,owl~1,21,fish~2,211,cod",
        "Code,Title~01,bird~01.1,crow~01.2,owl~02,fish~02.1,cod",
        # A column for each group
        "class,bird,fish~crow,1,0~owl,1,0~cod,0,1",
        ",bird,fish,tree~crow,x,,~owl,x,,~cod,,x,",
        # Documents
        FRAME[:3].set_index("name")[["group"]].to_json(),
        {"labels": [{"name": f"{b}--{c}", "color": [1, 2]} for _, b, c in PATHS[:3]], "version": 3},
        [{"name": c, "group": b} for _, b, c in PATHS[:3]],
        [{"name": g, "classes": [0], "children": [{"name": n} for n in GROUPS[g]]} for g in GROUPS],
        {
            "items": [
                {"code": 73, "part_of_range": "72-73"},
                {"code": 71, "title": "bird", "index": ["Flies"]},
                *({"code": n, "title": x} for n, x in [(711, "crow"), (712, "owl")]),
                *({"code": n, "title": x} for n, x in [("72-73", "fish"), (731, "cod")]),
            ]
        },
    ],
    LIFE: [
        life("{0}/{1}/{2}"),
        "|realm|group|class|~|---|:--|---|~" + life("|{0}|{1}|{2}|"),
        "label,realm,group,class~" + life("{3},{0},{1},{2}"),
        "path,realm,group,class~" + life("{3}.JPG,{0},{1},{2}") + "~9.JPG,plant,tree,oak",
        "fine_label,fine_name,coarse_id,coarse_name,realm~" + life("{3},{2},x{1},{1},{0}"),
        "realm,group,class,class size~" + life("{0},{1},{2},1{3}0"),
        "realm,group,class,y~" + life("{0},{1},{2},x"),
        "class,family,order~" + life("{2},{1},{0}"),
        "family,order,common_name~" + life("{1},{0},{2}"),
        "Text,Cat1,Cat2,Cat3~" + life("a {2},{0},{1},{2}") + "~" + life("the {2},{0},{1},{2}"),
        "level_0,level_1,level_2~" + life("{2},{1},{0}"),
        ",coarse,mid,fine~" + life("{3},{0},{1},{2}"),
        "type,category_id,name~" + life("{0},{1},{2}"),
        "name,parent_category,top_category~" + life("{2},{1},{0}"),
        "type,group,members~animal,bird,crow; owl~animal,fish,cod~plant,tree,oak",
        life("{0},{1},{2},{3}"),
        life("{3},{2},{1},{0}"),
        links("{1},{0},0.5"),
        {"animal": None, "plant": None} | {child: parent for parent, child in EDGES},
        {child: {"parent": parent} for parent, child in EDGES},
        {child: [parent] for parent, child in EDGES},
        {"animal": {"parents": []}} | {child: {"parents": [parent]} for parent, child in EDGES},
        {c: {"kingdom": a, "family": b} for a, b, c in PATHS},
        {parent: {"children": [c for p, c in EDGES if p == parent]} for parent, _ in EDGES},
        {path[-1]: path for path in PATHS},
        {path[-1]: path[::-1] for path in PATHS},
        {c: f"{a}/{b}" for a, b, c in PATHS},
        {path[-1]: " > ".join(path) for path in PATHS},
        [{"name": c, "path": [a, b]} for a, b, c in PATHS],
        [{"name": path[-1], "lineage": path[::-1]} for path in PATHS],
        [{"name": path[-1], "path": "/".join(path)} for path in PATHS],
        [{"name": child, "parents": [parent]} for parent, child in EDGES],
        ["/".join(path) for path in PATHS],
        {"version": "1.0", "taxonomy": {"animal": GROUPS, "plant": {"tree": ["oak"]}}},
        {"version": 2, "groups": {"animal": GROUPS, "plant": {"tree": ["oak"]}}},
        {"nodes": [], "links": [{"source": a, "target": b} for a, b in EDGES]},
        {"name": "my set", "classes": records("kingdom", "group", "name")},
        FRAME.to_dict("list"),
        *(FRAME.to_json(orient=way) for way in ("records", "columns", "split", "table")),
        FRAME.set_index("name").to_json(orient="index"),
        FRAME.set_index("group", drop=False).to_json(orient="split"),
        [{"path": "/".join(path)} for path in PATHS],
        {"path": {str(row): "/".join(path) for row, path in enumerate(PATHS)}},
        records("level1", "level2", "name"),
        records("category", "subcategory", "name"),
        records("supercategory", "category", "name"),
        families("name", "classes"),
        families("group", "items"),
    ],
    "P(Corvidae(Crow Hoodie)) S(Strigidae(Owl)) bird sp.": [
        "SORT,CATEGORY,SPECIES_CODE,PRIMARY_COM_NAME,SCI_NAME,ORDER1,FAMILY,REPORT_AS~"
        "1,family,,Crows,Corvidae,P,Corvidae,~2,species,c1,Crow,C c,P,Corvidae,~"
        "5,issf,c2,Hoodie,C c x,P,Corvidae,c1~9,species,o1,Owl,S a,S,Strigidae,~"
        "11,spuh,b1,bird sp.,Aves sp.,,,"
    ],
    "Pica a Pica b": [
        "taxonID\tparentNameUsageID\tscientificName\ttaxonRank\ttaxonomicStatus\tgenus~"
        '1\t\tPica\tgenus\taccepted\t"P" etc.~2\t1\tPica a\tspecies\taccepted\tPica~'
        "3\t1\tPica x\tspecies\tsynonym\tPica~4\t1\tPica b\tspecies\taccepted\tPica"
    ],
    "Aves(Aus bus Aus cus) Insecta(Dus eus)": [
        "primary_label,scientific_name,class_name~aubu1,Aus bus,Aves~aucu1,Aus cus,Aves~"
        "65448,Dus eus,Insecta"
    ],
    "k__A(p__B(41 17)) k__C(p__D(g__E(5)))": [
        "#OTU ID\ttaxonomy\tConfidence~#q2:types\ta\tb~41\tk__A; p__B; g__\t1~"
        "17\tk__A; p__B; g__\t0.9~5\tk__C(99); p__D(80); g__E(7);\t1"
    ],
    "A(B C) D(E)": ["A;B;\t7\tphylum\t138~A;C;\t9\tphylum\t~D;E;\t3\tphylum\t"],
    'wok ! pan "a ! b" P:5': [
        "format-version: 1.4~[Term]~id: P:1!the top~name: pot~[Term]~id: P:2~"
        'name: wok \\! {a="b}!"} ! c~is_a: P:1 {s=t} ! pot~relationship: part_of P:4~'
        '[Term]~id: P:3~is_obsolete: true!old~[Term]~id: P:4~name: pan "a ! b"!c~is_a: P:1!pot~'
        "[Term]~id: P:5~is_a: P:1~[Typedef]~id: part_of~is_a: related"
    ],
    "1(1/1 1/2) 2(2/1(2/1/1))": ["@RELATION r~@ATTRIBUTE class hierarchical 1,1/1,1/2,2/1/1~@DATA"],
    "clade 1(a b) clade 4(c d)": ["((a,b),(c,d));"],
    "A(other (A) x) B(other (B))": [
        "A~  other~  x~B~  other",
        "group,class~A,other~A,x~B,other",
        "Level 1,Level 2~A,other~A,x~B,other",
    ],
    "Rot(Wet rot, early Dry rot) Rust(Red rust)": [
        "A00     Rot~A000    Wet rot, early~A001    Dry rot~A01     Rust~A010    Red rust"
    ],
    "top(tank top shirt) shoe(boot)": ["top,tank top~top,shirt~shoe,boot"],
    "a(b(id c)) d(e)": ["a/b/id~a/b/c~d/e"],
    "label(id cod) pet(cat)": ["parent,child~label,id~label,cod~pet,cat"],
    "c a(b 0(z 007(x y)))": ["r,a,c~a,0,b~0,007,z~007,x,y"],
    "child(pool label) pet(cat dog)": ["child,pool~child,label~pet,cat~pet,dog"],
    "type(class order) name(label)": ["level1,level2~type,class~type,order~name,label"],
    "TV/hifi(a b) TV/film(c)": ["group,class~TV/hifi,a~TV/hifi,b~TV/film,c"],
    "cats/dogs(pug manx) fish(cod)": [{"pug": "cats/dogs", "manx": "cats/dogs", "cod": "fish"}],
    "old - tool(saw, big drill) food(rye)": [
        'old - tool,"saw, big"~old - tool,drill~food,rye',
        'group,classes~old - tool,"saw, big"~old - tool,drill~food,rye',
    ],
    "toy(car doll) vehicle(car bus)": [
        "car is a toy~car is a vehicle~doll is a toy~bus is a vehicle",
        "toy,car~toy,doll~vehicle,car~vehicle,bus",
        "name,parents~toy,~vehicle,~car,toy|vehicle~doll,toy~bus,vehicle",
        'id,name,parent~1,toy,~2,vehicle,~3,car,"1, 2"~4,doll,1~5,bus,2',
        "child,parent,leaf_class_id~car,toy,0~car,vehicle,0~doll,toy,1~bus,vehicle,2",
        "class,toy,vehicle~car,yes,yes~doll,yes,no~bus,no,yes",
        {"toy": ["car", "doll"], "vehicle": ["car", "bus"]},
    ],
    "1 (group)(0 1) 0 (root)(2 3)": [
        "fine,coarse~0,1~1,1~2,0~3,0",
        {"0": 1, "1": 1, "2": 0, "3": 0},
        {"1": [0, 1], "0": [2, 3]},
    ],
    "saw drill": [
        "index,mid,display_name~0,/m/01,saw~1,/m/02,drill",
        [{"id": 1, "name": "saw", "frequency": "r"}, {"id": 2, "name": "drill", "frequency": "f"}],
        {"images": [], "categories": [{"id": 1, "name": "saw"}, {"id": 2, "name": "drill"}]},
    ],
}

# Each has several readings, so it is refused, and one line of the printed flags gives this result.
REFUSED = {
    PETS: [
        "Abteilung,Artikel~" + pets("{0},{1}"),
        "Pets~" + pets("{0},{1}"),
        "Pets~bird~  crow~  owl~fish~  cod",
        "Our pets~~Group,Class~bird,~,crow~,owl~fish,~,cod",
        "bird,crow,owl~fish,cod",
        "bird,fish~crow,cod~owl,",
        "Frage,intent,slot,category~a,crow,x,bird~b,crow,,bird~c,owl,x,bird~d,cod,,fish",
        "group,home,class~bird,wet,crow~bird,dry,owl~fish,wet,cod",
        pets("n0{2},{1},{0}"),
        "Gruppe,Heim,Art~bird,wet,crow~bird,dry,owl~fish,wet,cod",
        "1,,bird~2,,fish~3,1,crow~4,1,owl~5,2,cod",
    ],
    LIFE: [
        "Reich,Gruppe,Art~" + life("{0},{1},{2}"),
        "Art,Reich,Gruppe~" + life("{2},{0},{1}"),
        "kingdom,family,Art~" + life("{0},{1},{2}"),
        "Title,Cat1,Cat2,Cat3~" + life("a {2},{0},{1},{2}") + "~" + life("the {2},{0},{1},{2}"),
        "subject,predicate,object~" + links("{1},subClassOf,{0}"),
        "Oberbegriff,Begriff~" + links("{0},{1}"),
        {c: [a, b] for a, b, c in PATHS},
        {c: [b, a] for a, b, c in PATHS},
        *(FRAME.set_index("name").to_json(orient=way) for way in ("columns", "split")),
        FRAME.set_index("kingdom").to_json(orient="split"),
    ],
    "fish(cod) bird(crow owl)": ["fish,cod~bird,crow~bird,owl"],
    "home(Door Key) tool(saw axe)": ["home,Door Key~tool,saw~tool,axe"],
    "a(x) b(y) c(z)": ["a,x~b,y~c,z", "x,a~y,b~z,c"],
    "bird(crow owl jay) fish(cod eel)": ["bird,crow,owl,jay~fish,cod,eel"],
    "bird(crow(owl(jay))) fish(cod(eel))": ["bird,crow,owl,jay~fish,cod,eel"],
    "1(8 2(5)) 3(6 7)": ["1,8~1,2~2,5~3,6~3,7", {"1": [8, 2], "2": [5], "3": [6, 7]}],
    "1(8 2) 2 (root)(5) 3(6 7)": ["1,8~1,2~2,5~3,6~3,7", {"1": [8, 2], "2": [5], "3": [6, 7]}],
    "group(kind) fish(cod)": ["group,type~group,kind~fish,cod"],
    "group(type kind) fish(cod)": ["group,type~group,kind~fish,cod"],
    "a(x (a)(p r)) b(x (b)(q))": ["a,x,p~a,x,r~b,x,q"],
    "a(x (a)(p r)) b(x (b)(q) y(s))": ["Department,Aisle,Product~a,x,p~a,x,r~b,x,q~b,y,s"],
    "a(b (a)(x) c(y)) b (root)(z)": ["a > b > x~a > c > y~b > z"],
    "bird(crow owl) fish(crow cod)": ["crow,bird~crow,fish~owl,bird~cod,fish"],
}


def cases(corpus):
    return [(tree, content) for tree, contents in corpus.items() for content in contents]


@pytest.fixture
def write(tmp_path):
    def write(content, name="taxonomy.txt"):
        text = content.replace("~", "\n") if isinstance(content, str) else json.dumps(content)
        (tmp_path / name).write_text(text, "utf-8")
        return tmp_path / name

    return write


@pytest.mark.parametrize(("tree", "content"), cases(UNAIDED))
def test_read_unaided(write, tree, content):
    assert drawn(hj.load_hierarchy(write(content), classes="file")) == tree


@pytest.mark.parametrize(("tree", "content"), cases(REFUSED))
def test_refused_with_flags_that_work(write, tree, content):
    is_refused, hierarchies = readings(write(content))
    assert is_refused
    assert tree in map(drawn, hierarchies)


@pytest.mark.parametrize(
    ("tree", "content"),
    [
        (PETS, "Abteilung,Artikel~" + pets("{0},{1}")),
        (PETS, "Artikel,Abteilung~" + pets("{1},{0}") + "~other,bird~other,fish"),
        (PETS, "Pets~" + pets("{0},{1}") + "~Source: a field guide"),
        (PETS, "fish,cod~bird,crow~bird,owl"),
        (PETS, "bird,fish~crow,cod~owl"),
        (LIFE, life("{0},{1},{2}") + "~animal,bird,other~animal,fish,other"),
        ("a(crow) b(owl) c(cod)", "Gruppe,Art~a,crow~b,owl~c,cod"),
        (LIFE, "Oberbegriff,Begriff~" + links("{0},{1}")),
        (PETS, "crow,bird~owl,bird~cod,fish~eel,fish~eel,long"),
        (LIFE, "Reich,Gruppe,Art~" + life("{0},{1},{2}")),
        (LIFE, "kingdom,family,Art~" + life("{0},{1},{2}")),
        (LIFE, "Title,Cat1,Cat2,Cat3~" + life("a {2},{0},{1},{2}") + "~oaks,plant,tree,oak"),
        (LIFE, {c: [a, b] for a, b, c in PATHS}),
        (LIFE, FRAME.set_index("name").to_json(orient="split")),
        (PETS, {"bird": {"crow": 7, "owl": 8}, "fish": {"cod": 9}}),
    ],
)
def test_known_classes_settle_a_doubt(write, tree, content):
    classes = ["crow", "owl", "cod", "oak"][: 4 if tree == LIFE else 3]
    assert drawn(hj.load_hierarchy(write(content), classes=classes)) == tree
    assert drawn(TaxonomySource(write(content)).for_labels(classes)[0]) == tree
    listed = write("~".join(classes), "classes.txt")
    assert drawn(hj.load_hierarchy(write(content), classes=listed)) == tree


@pytest.mark.parametrize(
    ("content", "options", "tree"),
    [
        ("a,x~b,x~c,y", {"format": "lineage"}, "a(x (a)) b(x (b)) c(y)"),
        ("crow,bird~owl,bird~cod,fish", {"format": "lineage", "columns": "2,1"}, PETS),
        ("x,p~x,q~y,p", {"columns": "1,2"}, "x(p (x) q) y(p (y))"),
        ("A,B~x,p~y,p", {"columns": "A,B"}, "x(p (x)) y(p (y))"),
        ("Art,n,Gruppe~" + pets("{1},1,{0}"), {"columns": "gruppe,Art"}, PETS),
        (pets("0.{2} {1} {0}"), {"columns": ["-", "child", "parent"]}, PETS),
        ("a,b,w~" + links("{1},{0},1"), {"columns": "parent=b,child=a"}, LIFE),
        ("a,b,w~" + links("{1},{0},1"), {"columns": "b,a", "format": "parent-child"}, LIFE),
        ("Abteilung,Artikel~" + pets("{0},{1}"), {"header": 0}, PETS),
        ("fish,cod~bird,crow~bird,owl", {"header": None}, "fish(cod) bird(crow owl)"),
        ("group,class~bird,crow", {"header": None, "format": "lineage"}, "group(class) bird(crow)"),
        ("bird,crow,owl~fish,cod", {"format": "children"}, PETS),
        ("A,bird~AB,crow~AC,owl~B,fish~BA,cod", {"format": "codes", "header": None}, PETS),
        ("1,8~1,2~2,5~3,6~3,7", {"format": "edges"}, "1(8 2(5)) 3(6 7)"),
        ({c: [a, b] for a, b, c in PATHS}, {"format": "lineage"}, LIFE),
        ({c: b for _, b, c in PATHS[:3]}, {"format": "lineage"}, PETS),
        ({"crow": ["bird"], "owl": ["bird"], "cod": ["fish"]}, {"format": "mapping"}, PETS),
        ({c: b for _, b, c in PATHS[:3]}, {"format": "mapping", "columns": "2,rank=1"}, PETS),
        ({"version": 1, "bird": ["crow"]}, {"format": "nested"}, "version(1) bird(crow)"),
        ("pet,cat~Pet,dog~pet,rat", {"format": "edges"}, "pet(cat rat) Pet(dog)"),
    ],
)
def test_what_the_user_says_is_final(write, content, options, tree):
    assert drawn(hj.load_hierarchy(write(content), classes="file", **options)) == tree


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a~    b~  c", "line 3 .* parent is unclear"),
        ("1 a~1.1 b~2.1 c", "line 3 .* parent is unclear"),
        ("a~\tb~    c", "tabs and by spaces"),
        ("bird:~  crow, owl~fish:~  cod, eel", "line 2 .* may list several"),
        ("level,name~1,bird~2,crow~2,owl~1,fish~2,cod", "each row's depth"),
        ("realm,group,class,count~" + life("{0},{1},{2},1") + "~Total,,,4", r"line 6 \(Total\)"),
        (life("{0},{1},{2}") + "~Plant,tree,elm", "'tree' stands under 'plant' and 'Plant'"),
        (life("{0},{1},{2}") + "~Plant,herb,dill", "'plant' and 'Plant' differ only in spelling"),
        (links("{0},{1}") + "~Tree,elm", "'tree' and 'Tree' differ only in spelling"),
        ("animal,bird,crow,0~animal,fish,cod,1~plant,moss,2", "2 ways that differ"),
        ("class,bird,fish,wet~crow,1,0,0~owl,1,0,0~cod,0,1,n/a", "'wet' needs .* only 0 or 1"),
        ("code,parent,name~01,,bird~011,01,crow~012,O1,owl", "line 4: no row has the id 'O1'"),
        ("family,species,mass~str,str,float~" + pets("{0},{1},{2}.5"), "line 2 .* units"),
        ("order,family,species~a,NA,x~b,NA,y~b,c,z", "'NA' stands under several parents"),
        ("code,title~K1.1,crow~K1.2,owl~K2.1,cod", "there are no groups"),
        ("child,parent,relation~crow,bird,is_a~wing,bird,part_of", "several kinds of links"),
        (",bird,crow,owl~bird,0,1,1~crow,0,0,0~owl,0,0,0", "adjacency matrix"),
        ("group,crow,owl,cod~bird,1,1,0~fish,0,0,1", "Transpose it"),
        ({"bird": {"crow": "It caws.", "owl": "It hoots."}}, "may only describe"),
        ("((a,b),c;", "brackets do not match"),
        ("(a,,b);", "leaf has no name"),
        ("(a,b);~(c,d);", "second tree"),
        ("@relation r~@attribute c {a,b}", "type 'hierarchical'"),
        ("[Term]~name: pot", "line 1: a term needs one id"),
        ("id,parent,name~01,,a~001,,b~2,1,c", "may be any of"),
        (repr(GROUPS), "double quotes"),
        ({"nc": 2, "names": ["saw", "drill"], "train": "images/train"}, "look like fields"),
        ({"fine_labels": ["saw"], "coarse_labels": ["a"], "fine_to_coarse": [0]}, "look like f"),
        ({"version": 1, **GROUPS}, "look like fields"),
        ({"a": {"x": {"description": "new", "examples": ["p"]}}, "b": ["y"]}, "'description' look"),
        ("label,name~a,crow~b,owl~c,cod", "groups nothing"),
        ({"classes": ["crow", "owl", "cod"], "groups": GROUPS}, "look like fields"),
        ({"bird": [{"code": 1, "text": "crow"}], "fish": [{"code": 2, "text": "x"}]}, "look like"),
    ],
)
def test_a_fault_is_named(write, content, message):
    with pytest.raises(hj.InputError, match=message):
        hj.load_hierarchy(write(content), classes="file")


def test_one_line_accounts_for_everything_in_a_users_file(write, tmp_path, caplog):
    path = write("Our pets~id,group,class,notes~" + pets("{2},{0},{1},seen") + "~0,bird,crow,")
    with caplog.at_level(logging.INFO, "hierjax"):
        source = TaxonomySource(path)
        assert source.select() is source.select(["crow"])
        hj.load_hierarchy("cifar100").save(tmp_path / "saved.json")
        hj.load_hierarchy(tmp_path / "saved.json")
    assert caplog.messages == [
        f"{path}: lineage table: group > class, ids in id; left out: line 1 (Our pets), notes, "
        "rows that repeat a class (1)"
    ]


@pytest.mark.parametrize(
    ("content", "classes"),
    [
        ("4 - a > b~7 - a > c~9 - a > d", ("9", "b")),
        ("n1 - tool~n2 - tool > saw~n3 - tool > drill~n4 - food", ("n3", "n2")),
        ("1 bird~1.1 crow~1.2 owl~2 fish~2.1 cod", ("1.2", "cod")),
        ("group,class,Shop code~" + pets("{0},{1},S-{2}"), ("S-1", "cod")),
        ([{"name": "a--b"}, {"name": "a--c"}], ("a--c", "b")),
    ],
)
def test_a_class_goes_by_its_id_too(write, content, classes):
    assert hj.load_hierarchy(write(content), classes=classes).classes == classes


def test_ids_that_are_one_number_give_no_order(write):
    hierarchy = hj.load_hierarchy(write("id,group,class~2,fish,cod~01,bird,crow~1,bird,owl"))
    assert hierarchy.classes == ("cod", "crow", "owl")
    with pytest.raises(hj.InputError, match="does not number its classes"):
        hj.expected_distance([[1.0, 0.0, 0.0]], hierarchy)


def test_ncbi_dumps(write):
    parents = {1: 1, 20: 1, 30: 1, 21: 20, 22: 20, 31: 30}
    nodes = "".join(f"{a}\t|\t{b}\t|\tno rank\t|\t\t|\t0\t|~" for a, b in parents.items())
    assert drawn(hj.load_hierarchy(write(nodes, "nodes.dmp"))) == "20(21 22) 30(31)"
    write("21\t|\tAus\t|\t\t|\tscientific name\t|~21\t|\tpug\t|\t\t|\tcommon name\t|", "names.dmp")
    assert drawn(hj.load_hierarchy(write(nodes, "nodes.dmp"))) == "20(Aus 22) 30(31)"
    with pytest.raises(hj.InputError, match="line 7"):
        hj.load_hierarchy(write(nodes + "the end", "nodes.dmp"))


def test_the_manual_lists_the_formats():
    manual = (pathlib.Path(__file__).parents[2] / "docs/taxonomy-formats.md").read_text("utf-8")
    rows = "\n".join(f"| `{name}` | {entry.signature} |" for name, entry in FORMATS.items())
    assert f"| Signature |\n|---|---|\n{rows}\n\n" in manual


def test_ranks_that_seem_upside_down_are_read_as_told_with_a_hint(write):
    path = write("Species,bin~crow,a~owl,a~cod,b")
    with pytest.warns(hj.InputWarning, match=r"columns=\['bin', 'Species'\]"):
        assert drawn(hj.load_hierarchy(path, columns="Species,bin")).startswith("crow(a")


@pytest.mark.parametrize(
    ("content", "tree"),
    [
        (life("{2} > {1} > {0}"), LIFE),
        (life("{2} » {1} » {0}"), LIFE),
        (pets("{1} > {0}"), PETS),
        (links("{1} > {0}"), LIFE),
    ],
)
def test_breadcrumbs_that_seem_upside_down_are_settled_by_the_classes(write, content, tree):
    path = write(content)
    with pytest.raises(hj.InputError, match="2 ways that differ"):
        hj.load_hierarchy(path)
    classes = [name for *_, name in PATHS if name in tree]
    assert drawn(hj.load_hierarchy(path, classes=classes)) == tree


@pytest.mark.parametrize(
    "content",
    [life("{2}/{1}/{0}"), life("{2}::{1}::{0}"), "id,path~" + life("{3},{2} > {1} > {0}")],
)
def test_paths_that_seem_upside_down_are_read_only_if_stated(write, content):
    with pytest.raises(hj.InputError, match="may be upside down"):
        hj.load_hierarchy(write(content))
    assert drawn(hj.load_hierarchy(write(content), format="paths")).startswith("crow(bird")
