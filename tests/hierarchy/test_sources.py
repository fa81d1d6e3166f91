"""Files in the shapes of public taxonomies, and as people type them."""

import logging
import pathlib

import pytest

import hierjax as hj
from hierjax.io import read_names
from hierjax.io.formats import markdown_rows
from hierjax.io.taxonomies.formats import FORMATS

PETS = "bird(crow owl) fish(cod)"


def drawn(hierarchy, node=None):
    below = hierarchy.children(hierarchy.root if node is None else node)
    text = " ".join(drawn(hierarchy, child) for child in below)
    return text if node is None else hierarchy.display_names[node] + (f"({text})" if text else "")


@pytest.fixture
def read(load, caplog):
    """The tree in brackets and the line on how it was read. In the text, ~ ends a line."""

    def read(text, name="t.txt", **options):
        caplog.clear()
        with caplog.at_level(logging.INFO, "hierjax"):
            hierarchy = load(text.replace("~", "\n"), name, **options)
        return drawn(hierarchy), caplog.messages[0].partition(": ")[2]

    return read


@pytest.mark.parametrize(
    "text",
    [
        ".~├── bird~│\xa0\xa0 ├── crow~│\xa0\xa0 └── owl~└── fish~    └── cod~~5 directories",
        "life~|-- bird~|   |-- crow~|   `-- owl~`-- fish~    `-- cod",
        "life~+---bird~|   +---crow~|   \\---owl~\\---fish~    \\---cod",
        "# Life~~## bird~- crow~- owl~~## fish~- cod",
        "# A draft~bird:~  - crow~  - owl~fish:~  - cod",
        "1. bird~   a) crow~   b) owl~2. fish~   a) cod",
        "bird~-crow~-owl~fish~-cod",
        "code,name~1,bird~1.1,crow~1.10,owl~2,fish~2.1,cod",
        "crow -> bird~owl -> bird~cod -> fish",
        "crow: bird~owl: bird~cod: fish",
        "life: bird, fish~bird: crow, owl~fish: cod",
        "ROOT bird fish~bird crow owl~fish cod",
        "[&R] (('crow':0.1[&&NHX:S=c],owl:1e-3)bird:2,~ (cod)fish);",
        "@relation r~@attribute c hierarchical root/bird,root/fish,bird/crow,bird/owl,fish/cod",
        "0,1~bird,crow~bird,owl~fish,cod",
        ",0,1~0,bird,crow~1,bird,owl~2,fish,cod",
        "id,path~4,bird > crow~7,bird > owl~9,fish > cod",
        "4 - bird > crow~7 - bird > owl~9 - fish > cod",
        "id,name,category~0,crow,all > bird~1,owl,all > bird~2,cod,all > fish",
        "path~bird > crow~bird > owl~fish > cod",
    ],
)
def test_one_taxonomy_as_people_type_it(read, text):
    assert read(text)[0] == PETS


@pytest.mark.parametrize(
    ("text", "tree", "line"),
    [
        (
            "SORT,CATEGORY,SPECIES_CODE,PRIMARY_COM_NAME,SCI_NAME,ORDER1,FAMILY,REPORT_AS~"
            "1,family,,Crows,Corvidae,P,Corvidae,~2,species,c1,Crow,C c,P,Corvidae,~"
            "5,issf,c2,Hoodie,C c x,P,Corvidae,c1~9,species,o1,Owl,S a,S,Strigidae,~"
            "11,spuh,b1,bird sp.,Aves sp.,,,",
            "bird sp. P(Corvidae(Crow Hoodie)) S(Strigidae(Owl))",
            "lineage table: ORDER1 > FAMILY > SCI_NAME, ids in SPECIES_CODE, shown by "
            "PRIMARY_COM_NAME; left out: rows of higher taxa (1), SORT, CATEGORY, REPORT_AS",
        ),
        (
            "taxonID\tparentNameUsageID\tscientificName\ttaxonRank\ttaxonomicStatus\tgenus~"
            '1\t\tPica\tgenus\taccepted\t"P" etc.~2\t1\tPica a\tspecies\taccepted\tPica~'
            "3\t1\tPica x\tspecies\tsynonym\tPica~4\t1\tPica b\tspecies\taccepted\tPica",
            "Pica a Pica b",
            "parent table: parentNameUsageID > taxonID, shown by scientificName; left out: "
            "synonyms (1), taxonomicStatus, genus",
        ),
        (
            "Keys\t\t\tTiers\t\tFlag~Unique ID\tParent\tName\tTier 1\tTier 2~7\t\tArt\tArt~"
            "X9\t7\tOil\tArt\tOil\tyes~8\t7\tInk\tArt\tInk",
            "Oil Ink",
            "parent table: Parent > Unique ID, shown by Name; left out: line 1 (Keys, Tiers, "
            "Flag), Tier 1, Tier 2, Flag",
        ),
        (
            "#OTU ID\ttaxonomy\tConfidence~#q2:types\ta\tb~41\tk__A; p__B; g__\t1~"
            "17\tk__A; p__B; g__\t0.9~5\tk__C(99); p__D(80); g__E(7);\t1",
            "k__A(p__B(41 17)) k__C(p__D(g__E(5)))",
            "paths joined by ';' in taxonomy, ids in #OTU ID; left out: line 2 (#q2:types, "
            "a, b), Confidence",
        ),
        (
            "A;B;\t7\tphylum\t138~A;C;\t9\tphylum\t~D;E;\t3\tphylum\t",
            "A(B C) D(E)",
            "paths joined by ';' in column 1; left out: column 2, column 3, column 4",
        ),
        (
            "class,family,order~wolf,dogs,hunters~fox,dogs,hunters~rat,mice,gnawers",
            "hunters(dogs(wolf fox)) gnawers(mice(rat))",
            "lineage table: order > family > class",
        ),
        (
            "family,order,common_name~f,A,crow~f,A,jay~g,A,owl~h,B,cod",
            "A(f(crow jay) g(owl)) B(h(cod))",
            "lineage table: order > family > common_name",
        ),
        (
            "format-version: 1.4~[Term]~id: P:1~name: pot~[Term]~id: P:2~name: wok \\! {a=b} ! c~"
            "is_a: P:1 {s=t} ! pot~relationship: part_of P:4~[Term]~id: P:3~is_obsolete: true~"
            "[Term]~id: P:4~is_a: P:1~[Typedef]~id: part_of~is_a: related",
            "wok ! P:4",
            "OBO ontology; left out: obsolete terms (1), other stanzas (1), relationships other "
            "than is_a (1)",
        ),
        (
            "@RELATION r~@ATTRIBUTE class hierarchical 1,1/1,1/2,2/1/1~@DATA",
            "1(1/1 1/2) 2(2/1(2/1/1))",
            "hierarchical ARFF, as paths; left out: the other attributes and the data",
        ),
        ("((a,b),(c,d));", "clade 1(a b) clade 4(c d)", "Newick tree"),
        ("A~  other~  x~B~  other", "A(other (A) x) B(other (B))", "outline"),
        (
            "leaf,bay leaf~bulb,leek~leaf,mint",
            "leaf(bay leaf mint) bulb(leek)",
            "edge list, parent first",
        ),
    ],
)
def test_a_reading_accounts_for_everything(read, text, tree, line):
    assert read(text) == (tree, line)


@pytest.mark.parametrize(
    ("text", "message", "ways"),
    [
        (
            "1,8~1,2~2,5~3,6~3,7",
            r"(?s)format='edges'.*format='lineage'",
            {"1(8 2(5)) 3(6 7)": {"format": "edges"},
             "1(8 2) 2 (root)(5) 3(6 7)": {"format": "lineage"}},
        ),
        (
            '{"1": [8, 2], "2": [5], "3": [6, 7]}',
            "format='lineage'.*format='edges'",
            {"1(8 2(5)) 3(6 7)": {"format": "edges"},
             "1(8 2) 2 (root)(5) 3(6 7)": {"format": "lineage"}},
        ),
        ("bird,crow,owl~fish,cod", "format='children'", {PETS: {"format": "children"}}),
        (
            "bird,fish,tree~crow,cod,oak~owl,,elm",
            "format='columns'",
            {f"{PETS} tree(oak elm)": {"format": "columns"}},
        ),
        (
            "group,type~group,kind~fish,cod",
            r"columns=\['group', 'type'\].*columns=\['parent', 'child'\]",
            {"group(kind) fish(cod)": {"columns": ["group", "type"]},
             "group(type kind) fish(cod)": {"columns": ["parent", "child"]}},
        ),
    ],
)  # fmt: skip
def test_the_advice_of_a_refusal_leads_to_each_reading(read, text, message, ways):
    with pytest.raises(hj.InputError, match=message):
        read(text)
    for tree, options in ways.items():
        assert sorted(read(text, **options)[0]) == sorted(tree)


@pytest.mark.parametrize(
    ("text", "message", "tree"),
    [
        ("id,parent,name~01,,bird~02,,fish~3,1,crow~4,1,owl~5,2,cod", "'1' as '01'", PETS),
        ("group,home,class~bird,wet,crow~bird,dry,owl~fish,wet,cod", "'home' was not read", PETS),
        (
            "id,parent,name,tier1,tier2~1,,bird,bird~2,,fish,fish~3,1,crow,bird,crow~"
            "4,1,owl,fish,owl~5,2,cod,fish,cod",
            "disagree on line 5",
            PETS,
        ),
    ],
)
def test_a_reading_that_the_data_put_in_doubt(read, text, message, tree):
    with pytest.warns(hj.InputWarning, match=message):
        assert read(text)[0] == tree


@pytest.mark.parametrize(
    ("text", "format", "tree"),
    [
        ("a,x~b,y~c,z", "parent-child", "a(x) b(y) c(z)"),
        ("a > b > x~a > c > y~b > z", "lineage", "a(b (a)(x) c(y)) b (root)(z)"),
    ],
)
def test_a_reading_that_may_be_wrong_needs_its_format(read, text, format, tree):
    with pytest.raises(hj.InputError, match=f"format='{format}'"):
        read(text)
    assert read(text, format=format)[0] == tree


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a~    b~  c", "line 3 .* parent is unclear"),
        ("1 a~1.1 b~2.1 c", "line 3 .* parent is unclear"),
        ("a~\tb~    c", "tabs and by spaces"),
        ("All of our things~~a~  b~c~  d", "line 1 .* stands alone"),
        ("((a,b),c;", "brackets do not match"),
        ("a,x,new~a,y,seen~b,z,seen~b,w,seen", "the rows end in 'seen'"),
        ("Topics~r,a,b~a,x,y~b,z", "line 1 .* stands alone.*format='children'"),
        ("(a,,b);", "leaf has no name"),
        ("(a,b);~(c,d);", "second tree"),
        ("@relation r~@attribute c {a,b}", "type 'hierarchical'"),
        ("[Term]~name: pot", "line 1: a term needs one id"),
        ("id,parent,name~01,,a~001,,b~2,1,c", "may be any of"),
    ],
)
def test_a_fault_is_named(read, text, message):
    with pytest.raises(hj.InputError, match=message):
        read(text)


def test_slashes_in_the_names_of_a_rank(read):
    assert read("group,class~TV/hifi,a~TV/hifi,b~TV/film,c")[0] == "TV/hifi(a b) TV/film(c)"


def test_a_fenced_document(read):
    assert read("```yaml~bird: [crow, owl]~fish: [cod]~```", "t.yaml")[0] == PETS


def test_a_product_goes_by_its_id_too(load):
    assert load("4 - a > b\n7 - a > c\n9 - a > d", classes=["9", "b"]).classes == ("9", "b")


@pytest.mark.parametrize(
    ("listed", "classes"),
    [
        ("wine glass\nname\ntop", ("wine glass", "name", "top")),
        ("name\ntop\nwine glass", ("name", "top", "wine glass")),
        ("Our classes\nclass\ntop\nname", ("top", "name")),
        ("0\ntop\nname", ("top", "name")),
        ("index,code,title\n1,A7,top\n0,B2,name", ("name", "top")),
    ],
)
def test_the_taxonomy_tells_a_class_from_a_header(load, tmp_path, listed, classes):
    for name in ("classes.csv", "classes.txt")[: 1 if "," in listed else 2]:
        (tmp_path / name).write_text(listed)
        assert load("a,wine glass\na,name\nb,top", classes=tmp_path / name).classes == classes


def test_without_a_taxonomy_a_doubtful_line_is_a_class(tmp_path):
    for names in (["wine glass", "name", "mug"], ["label", "type", "group"], ["top", "shoe"]):
        (tmp_path / "classes.txt").write_text("\n".join(names))
        assert read_names(tmp_path / "classes.txt") == names


def test_a_class_list_names_the_numbers_of_a_taxonomy(load, tmp_path):
    (tmp_path / "classes.txt").write_text("12 owl\n11 crow\n")
    hierarchy = load("1 11\n1 12\n1 13\n", classes=tmp_path / "classes.txt")
    assert (hierarchy.classes, hierarchy.display_names[:2]) == (("11", "12"), ("crow", "owl"))
    with pytest.raises(hj.InputError, match="calls 11 'crow', but the taxonomy calls it 'cod'"):
        load("id,parent,name\n1,,fish\n11,1,cod\n12,1,eel", classes=tmp_path / "classes.txt")


def test_our_own_files_are_read_in_silence(tmp_path, caplog):
    with caplog.at_level(logging.INFO, "hierjax"):
        hj.load_hierarchy("cifar100").save(tmp_path / "saved.json")
        hj.load_hierarchy(tmp_path / "saved.json")
    assert not caplog.messages


def test_the_manual_lists_the_formats():
    manual = (pathlib.Path(__file__).parents[2] / "docs/taxonomy-formats.md").read_text("utf-8")
    assert f"| Signature |\n|---|---|\n{markdown_rows(FORMATS)}\n\n" in manual
